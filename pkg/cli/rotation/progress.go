package rotation

import "github.com/keymount/keymount/pkg/cli/fleet"

// Entry is a volume or a container that uses one of the objects. Without either,
// it is a pod or a node whose volumes are unknown, or a workload that is rolling.
type Entry struct {
	Node      string `json:"node,omitempty"`
	Namespace string `json:"namespace,omitempty"`
	Pod       string `json:"pod,omitempty"`
	Volume    string `json:"volume,omitempty"`
	Container string `json:"container,omitempty"`
	// Reason says why it is behind.
	Reason string `json:"reason,omitempty"`
	// Restart says that only a new pod can have the new value.
	Restart bool `json:"needsRestart,omitempty"`

	pod *fleet.Pod
	// final says that the driver will never have more to say of this volume.
	final bool
}

// Verdict sorts entries by what they hold.
type Verdict struct {
	Current []Entry `json:"current"`
	Behind  []Entry `json:"behind"`
	// Frozen are the volumes that Options.FilesOnly leaves unjudged.
	Frozen []Entry `json:"frozen"`
}

func (v *Verdict) add(e Entry) {
	if e.Reason == "" {
		v.Current = append(v.Current, e)
	} else {
		v.Behind = append(v.Behind, e)
	}
}

func (v *Verdict) merge(other Verdict) {
	v.Current = append(v.Current, other.Current...)
	v.Behind = append(v.Behind, other.Behind...)
	v.Frozen = append(v.Frozen, other.Frozen...)
}

// Object is an object at the version that is waited for.
type Object struct {
	Kind      string `json:"kind"`
	Namespace string `json:"namespace"`
	Name      string `json:"name"`
	Version   string `json:"version"`
}

// Progress is how far the objects' versions have spread.
type Progress struct {
	Objects []Object `json:"objects"`
	Verdict
	Restarted []fleet.Workload `json:"restarted,omitempty"`
}
