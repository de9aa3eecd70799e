// Package fault classifies errors. One reason decides an error's gRPC code, its
// metric label and whether a volume keeps its files.
package fault

import (
	"errors"
	"fmt"
)

// Reason is the class of an error. It is safe to use as a metric label.
type Reason string

// The reasons, as users see them in Events, metrics and status output.
const (
	// Invalid is a volume, template or value that cannot be used as written.
	Invalid Reason = "Invalid"
	// Unsupported is a kind of volume that the driver does not offer, such as a block device.
	Unsupported Reason = "Unsupported"
	// Missing is a required object or key that does not exist.
	Missing Reason = "Missing"
	// Collision is two sources that claim one path.
	Collision Reason = "Collision"
	// Limit is a limit or budget that would be exceeded.
	Limit Reason = "Limit"
	// Forbidden is an identity that has no grant for an object.
	Forbidden Reason = "Forbidden"
	// Unauthorized is a token that the API server does not accept.
	Unauthorized Reason = "Unauthorized"
	// Unavailable is an API server that gave no usable answer.
	Unavailable Reason = "Unavailable"
	// UnknownPod is a request for a pod that is not on this node.
	UnknownPod Reason = "UnknownPod"
	// UnknownVolume is a request about a volume that is not published.
	UnknownVolume Reason = "UnknownVolume"
	// Conflict is a target path that already holds a different volume.
	Conflict Reason = "Conflict"
	// SubPath is a subPath file that could not be replaced in a running container.
	SubPath Reason = "SubPath"
	// Internal is everything else, mostly failed system calls.
	Internal Reason = "Internal"
)

type classified struct {
	error
	reason Reason
}

func (c *classified) Unwrap() error { return c.error }

// Errorf is fmt.Errorf with a reason. The message reaches logs and Events, so
// it must never hold any part of a value.
func Errorf(reason Reason, format string, args ...any) error {
	return &classified{fmt.Errorf(format, args...), reason}
}

// ReasonOf returns the first reason in err's tree, or Internal if it has none.
func ReasonOf(err error) Reason {
	if c, ok := errors.AsType[*classified](err); ok {
		return c.reason
	}
	return Internal
}

// Has reports whether any error in err's tree, joined ones included, has the reason.
func Has(err error, reason Reason) bool {
	switch e := err.(type) { //nolint:errorlint // This is the walk over wrapped errors.
	case *classified:
		return e.reason == reason
	case interface{ Unwrap() error }:
		return Has(e.Unwrap(), reason)
	case interface{ Unwrap() []error }:
		for _, inner := range e.Unwrap() {
			if Has(inner, reason) {
				return true
			}
		}
	}
	return false
}
