//go:build linux

package volume

import (
	"cmp"
	"slices"

	"github.com/keymount/keymount/pkg/content/spec"
	"github.com/keymount/keymount/pkg/fault"
	"github.com/keymount/keymount/pkg/status"
)

// Report describes every volume on the node. It never waits for one.
func (m *Manager) Report() status.Report {
	volumes := m.allVolumes()
	report := status.Report{Node: m.Node, Volumes: make([]status.Volume, len(volumes))}
	for i, v := range volumes {
		report.Volumes[i] = v.status()
	}
	slices.SortFunc(report.Volumes, func(a, b status.Volume) int {
		return cmp.Or(cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.Pod, b.Pod), cmp.Compare(a.Name, b.Name))
	})
	m.mu.Lock()
	defer m.mu.Unlock()
	report.Untracked = len(m.untracked)
	return report
}

func (v *volume) status() status.Volume {
	h := &v.health
	h.mu.Lock()
	defer h.mu.Unlock()
	s := status.Volume{
		Namespace: v.podRef.Namespace, Pod: v.podRef.Name, PodUID: string(v.podRef.UID), Name: v.name,
		Sources: []status.Source{}, State: status.Fresh,
	}
	for i, ref := range v.plan.Refs() {
		s.Sources = append(s.Sources, status.Source{Kind: string(ref.Kind), Namespace: ref.Namespace, Name: ref.Name})
		if i < len(h.versions) {
			s.Sources[i].Version = h.versions[i]
		}
	}
	if v.plan.UsesNodePublishSecret() {
		s.DeliveredAt = h.deliveredAt
	}
	if v.secretName != "" {
		s.Sources = append(s.Sources, status.Source{Kind: string(spec.Secret), Namespace: s.Namespace, Name: v.secretName, Delivered: true})
	}
	switch {
	case v.spec.Frozen:
		s.State = status.Frozen
	case h.err != nil:
		s.State, s.Reason, s.Message, s.StaleSince = status.Stale, string(fault.ReasonOf(h.err)), h.err.Error(), h.staleSince
	}
	return s
}
