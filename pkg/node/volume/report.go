//go:build linux

package volume

import (
	"cmp"
	"maps"
	"slices"

	"k8s.io/apimachinery/pkg/types"

	"github.com/keymount/keymount/pkg/content/spec"
	"github.com/keymount/keymount/pkg/fault"
	"github.com/keymount/keymount/pkg/status"
)

// Report describes every volume on the node. It never waits for one.
func (m *Manager) Report() status.Report {
	return m.report(func(types.UID) bool { return true })
}

// ReportPod is Report for one pod, and says nothing of any other.
func (m *Manager) ReportPod(pod types.UID) status.Report {
	return m.report(func(uid types.UID) bool { return uid == pod })
}

func (m *Manager) report(wanted func(pod types.UID) bool) status.Report {
	report := status.Report{Node: m.Node, Volumes: []status.Volume{}}
	// One look under the lock, so that a volume whose publish ends now is in one list or the other.
	m.mu.Lock()
	volumes, publishing := slices.Collect(maps.Values(m.volumes)), slices.Collect(maps.Values(m.publishing))
	for target := range m.untracked {
		if uid, _, _ := parseTarget(target); wanted(types.UID(uid)) {
			report.Untracked++
		}
	}
	m.mu.Unlock()
	for _, v := range volumes {
		if wanted(v.podRef.UID) {
			report.Volumes = append(report.Volumes, v.status())
		}
	}
	for _, v := range publishing {
		if wanted(v.podRef.UID) {
			report.Volumes = append(report.Volumes, v.describe(status.Publishing, nil))
		}
	}
	slices.SortFunc(report.Volumes, func(a, b status.Volume) int {
		return cmp.Or(cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.Pod, b.Pod), cmp.Compare(a.Name, b.Name))
	})
	return report
}

// reportPublishing puts a volume in reports until it is tracked, or done is called. It
// must come before the volume reads its sources: wait takes one that is in no report
// to be safe, since it will read them later.
func (m *Manager) reportPublishing(v *volume) (done func()) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.publishing[v.target] = v
	return func() {
		m.mu.Lock()
		defer m.mu.Unlock()
		delete(m.publishing, v.target)
	}
}

// describe names the volume and its sources.
func (v *volume) describe(state status.State, versions []string) status.Volume {
	s := status.Volume{
		Namespace: v.podRef.Namespace, Pod: v.podRef.Name, PodUID: string(v.podRef.UID), Name: v.name,
		Sources: []status.Source{}, State: state,
	}
	for i, ref := range v.plan.Refs() {
		s.Sources = append(s.Sources, status.Source{Kind: string(ref.Kind), Namespace: ref.Namespace, Name: ref.Name})
		if i < len(versions) {
			s.Sources[i].Version = versions[i]
		}
	}
	if v.secretName != "" {
		s.Sources = append(s.Sources, status.Source{Kind: string(spec.Secret), Namespace: s.Namespace, Name: v.secretName, Delivered: true})
	}
	return s
}

func (v *volume) status() status.Volume {
	h := &v.health
	h.mu.Lock()
	defer h.mu.Unlock()
	s := v.describe(status.Fresh, h.versions)
	// After the versions, so that none shows without the reload or the remount that it calls for.
	s.Lags = slices.Concat(v.reloads.Lags(), v.files.containers.Lags())
	if v.plan.UsesNodePublishSecret() {
		s.DeliveredAt = h.deliveredAt
	}
	switch {
	case v.spec.Frozen:
		s.State = status.Frozen
	case h.err != nil:
		s.State, s.Reason, s.Message, s.StaleSince = status.Stale, string(fault.ReasonOf(h.err)), h.err.Error(), h.staleSince
	}
	return s
}
