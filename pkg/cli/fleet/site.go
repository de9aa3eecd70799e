package fleet

import (
	"fmt"

	corev1 "k8s.io/api/core/v1"

	"github.com/keymount/keymount/pkg/status"
)

// Site is what one answer of a driver covers: its node, or one pod.
type Site struct {
	Node string
	// Pod is set if the driver is asked through it.
	Pod *Pod
	// Pods are those with Keymount volumes.
	Pods []*Pod
	// Report is the driver's answer to Ask, and Err is why there is none.
	Report status.Report
	Err    error

	driver *corev1.Pod
}

// Key is the same for a site in every Survey.
func (s *Site) Key() string {
	if s.Pod != nil {
		return s.Pod.Name + "/" + s.Pod.UID
	}
	return s.Node
}

// Missing is a volume that a pod's spec has and the report lacks.
type Missing struct {
	Pod *Pod
	Volume
}

// Unreported lists the volumes that the report lacks.
func (s *Site) Unreported() (missing []Missing) {
	reported := map[[2]string]bool{}
	for _, v := range s.Report.Volumes {
		reported[[2]string{v.PodUID, v.Name}] = true
	}
	for _, pod := range s.Pods {
		for _, v := range pod.Volumes {
			if !reported[[2]string{pod.UID, v.Name}] {
				missing = append(missing, Missing{pod, v})
			}
		}
	}
	return missing
}

// Gaps says why the report may not show every volume that is mounted at the site.
func (s *Site) Gaps() []string {
	switch {
	case s.Err != nil:
		return []string{s.Err.Error()}
	case s.Report.Omitted > 0:
		return []string{fmt.Sprintf("the report of %d volumes is too large for an Event; the cluster's operator can get it with the same command", s.Report.Omitted)}
	}
	var gaps []string
	if s.Report.Untracked > 0 {
		gaps = append(gaps, fmt.Sprintf("%d mounted volumes are untracked until kubelet next syncs their pods", s.Report.Untracked))
	}
	for _, m := range s.Unreported() {
		if m.Pod.Started {
			gaps = append(gaps, fmt.Sprintf("the driver does not know volume %q of the running pod %s/%s", m.Name, m.Pod.Namespace, m.Pod.Name))
		}
	}
	return gaps
}
