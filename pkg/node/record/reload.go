package record

import "time"

// Reload is a change to a volume's files of which an application has yet to be told.
type Reload struct {
	// InPlaceAt is the time since the node's boot at which the change was
	// complete. It is zero if that was not known when the record was written.
	InPlaceAt time.Duration `json:"inPlaceAt,omitempty"`
	// Told names the actions that have been delivered.
	Told []string `json:"told,omitempty"`
}
