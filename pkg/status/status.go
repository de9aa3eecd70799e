// Package status is the report that a driver serves on its loopback listener
// and that the command line reads through a port-forward.
package status

import "time"

// Path is where the listener serves a Report as JSON.
const Path = "/v1/status"

// Report lists the volumes of one node. It holds names and versions, never values.
type Report struct {
	Node    string   `json:"node"`
	Volumes []Volume `json:"volumes"`
	// Untracked counts mounted volumes whose recovery record is damaged. They
	// get no updates, and are missing from Volumes, until their next republish.
	Untracked int `json:"untracked,omitempty"`
}

// State says whether a volume follows its sources.
type State string

// The states of a volume.
const (
	Fresh  State = "fresh"
	Stale  State = "stale"
	Frozen State = "frozen"
)

// Volume is one published volume.
type Volume struct {
	Namespace string   `json:"namespace"`
	Pod       string   `json:"pod"`
	PodUID    string   `json:"podUID"`
	Name      string   `json:"name"`
	Sources   []Source `json:"sources"`
	State     State    `json:"state"`
	// Reason, Message and StaleSince are set while the volume is stale.
	Reason     string    `json:"reason,omitempty"`
	Message    string    `json:"message,omitempty"`
	StaleSince time.Time `json:"staleSince,omitzero"`
	// DeliveredAt is set for a volume with a nodePublishSecret, which comes
	// without a version: the time of the last publish whose data is in the files.
	DeliveredAt time.Time `json:"deliveredAt,omitzero"`
}

// Source is a Secret or ConfigMap that a volume reads.
type Source struct {
	Kind      string `json:"kind"`
	Namespace string `json:"namespace"`
	Name      string `json:"name"`
	// Version is the resourceVersion that every file reflects. It is empty if
	// the object is absent, or has not been read since the driver started.
	Version string `json:"version,omitempty"`
	// Delivered marks the Secret that kubelet passes as nodePublishSecret. It has no Version.
	Delivered bool `json:"delivered,omitempty"`
}
