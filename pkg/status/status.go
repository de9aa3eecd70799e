// Package status is the report that a driver serves on its loopback listener
// and that the command line reads through a port-forward, or asks for through a pod.
package status

import (
	"fmt"
	"time"
)

// Path is where the listener serves a Report as JSON.
const Path = "/v1/status"

// Report lists the volumes of one node. It holds names and versions, never values.
type Report struct {
	Node    string   `json:"node"`
	Volumes []Volume `json:"volumes"`
	// Untracked counts mounted volumes whose recovery record is damaged. They
	// get no updates, and are missing from Volumes, until their next republish.
	Untracked int `json:"untracked,omitempty"`
	// Omitted counts the volumes that did not fit in an Answer.
	Omitted int `json:"omitted,omitempty"`
}

// State says whether a volume follows its sources.
type State string

// The states of a volume.
const (
	Fresh  State = "fresh"
	Stale  State = "stale"
	Frozen State = "frozen"
	// Publishing is a volume whose first publish is under way. It may already
	// have read its sources, so its pod can still start on an old version.
	Publishing State = "publishing"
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
	// Lags say why the application may not have what the volume's directory
	// holds. A report that shows a version also shows the lags of that version.
	Lags []Lag `json:"lags,omitempty"`
}

// LagReason is the kind of a Lag.
type LagReason string

// The kinds of Lag.
const (
	// ReloadPending is a reload that is owed, and has not been delivered yet.
	ReloadPending LagReason = "ReloadPending"
	// ReloadFailed is a reload whose last attempt failed.
	ReloadFailed LagReason = "ReloadFailed"
	// SubPathBehind is a subPath mount that still shows an older file.
	SubPathBehind LagReason = "SubPathBehind"
	// ContainerUnseen is a container whose own view of the files the driver
	// cannot check. In a sandbox it may be a copy.
	ContainerUnseen LagReason = "ContainerUnseen"
)

// Lag is one step between a volume's directory and its application that has not happened.
type Lag struct {
	Reason LagReason `json:"reason"`
	// Container is empty if the lag concerns the whole pod.
	Container string `json:"container,omitempty"`
	// Message says what is wrong, and what would settle it.
	Message string `json:"message"`
	// Restart says that the driver cannot settle it, and a new pod would.
	Restart bool `json:"needsRestart,omitempty"`
}

func (l Lag) String() string {
	if l.Container == "" {
		return fmt.Sprintf("%s: %s", l.Reason, l.Message)
	}
	return fmt.Sprintf("%s (container %q): %s", l.Reason, l.Container, l.Message)
}

// Source is a Secret or ConfigMap that a volume reads.
type Source struct {
	Kind      string `json:"kind"`
	Namespace string `json:"namespace"`
	Name      string `json:"name"`
	// Version is the resourceVersion that every file reflects. It is empty if
	// the object is absent, or the driver does not know.
	Version string `json:"version,omitempty"`
	// Delivered marks the Secret that kubelet passes as nodePublishSecret. It has no Version.
	Delivered bool `json:"delivered,omitempty"`
}
