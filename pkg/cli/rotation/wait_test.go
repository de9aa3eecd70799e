package rotation_test

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/keymount/keymount/pkg/cli/fleet"
	"github.com/keymount/keymount/pkg/cli/rotation"
	"github.com/keymount/keymount/pkg/content/spec"
	"github.com/keymount/keymount/pkg/status"
)

var (
	db = spec.Ref{Kind: spec.Secret, Namespace: "ns", Name: "db"}
	// written is when the objects of a script changed, by the API server's clock.
	written = time.Date(1999, 5, 1, 12, 0, 0, 0, time.UTC)
)

// script is a cluster of one node, in which every object is at version 100.
type script struct {
	rotation.Cluster
	undated bool
	pods    []*fleet.Pod
	// then are the pods at version 100, or nil if that history is gone.
	then   map[string]*fleet.Pod
	answer func(s *fleet.Site)
}

func (s *script) Object(context.Context, spec.Ref) (*metav1.ObjectMeta, error) {
	object := &metav1.ObjectMeta{ResourceVersion: "100", CreationTimestamp: metav1.NewTime(written.Add(-24 * time.Hour))}
	if !s.undated {
		object.ManagedFields = []metav1.ManagedFieldsEntry{{Time: &metav1.Time{Time: written}}, {Time: &object.CreationTimestamp}}
	}
	return object, nil
}

func (s *script) Survey(context.Context, []spec.Ref) (fleet.Survey, error) {
	return fleet.Survey{Pods: s.pods, Sites: []*fleet.Site{{Node: "node", Pods: s.pods}}}, nil
}

func (s *script) PodsAt(context.Context, string, string) (map[string]*fleet.Pod, error) {
	if s.then == nil {
		return nil, errors.New("too old resource version")
	}
	return s.then, nil
}

func (s *script) Ask(_ context.Context, sites []*fleet.Site) error {
	for _, site := range sites {
		if site.Report, site.Err = (status.Report{}), nil; s.answer != nil {
			s.answer(site)
		}
	}
	return nil
}

func wait(t *testing.T, cluster rotation.Cluster, opts rotation.Options) rotation.Progress {
	t.Helper()
	opts.Objects, opts.Observe = append(opts.Objects, db), func(rotation.Progress) {}
	progress, err := rotation.Wait(t.Context(), cluster, opts)
	require.NoError(t, err)
	return progress
}

// podMade returns a pod that was created this long after the change, and has changed since.
func podMade(after time.Duration) *fleet.Pod {
	return &fleet.Pod{Namespace: "ns", Name: "p", UID: "uid", Version: "200", Created: written.Add(after)}
}

func hold(s *fleet.Site, state status.State, version string) *status.Volume {
	s.Report.Volumes = []status.Volume{{
		Namespace: "ns", Pod: "p", PodUID: "uid", Name: "v", State: state,
		Sources: []status.Source{{Kind: "Secret", Namespace: "ns", Name: "db", Version: version}},
	}}
	return &s.Report.Volumes[0]
}

func summarize(p rotation.Progress) string {
	switch {
	case len(p.Current)+len(p.Behind)+len(p.Frozen) > 1:
		return "several"
	case len(p.Current) > 0:
		return "current"
	case len(p.Frozen) > 0:
		return "frozen"
	case len(p.Behind) > 0 && p.Behind[0].Restart:
		return "restart"
	case len(p.Behind) > 0:
		return "behind"
	}
	return "unused"
}

func TestVerdicts(t *testing.T) {
	holds := func(state status.State, version string) func(*fleet.Site) {
		return func(s *fleet.Site) { hold(s, state, version) }
	}
	lags := func(reason status.LagReason) func(*fleet.Site) {
		return func(s *fleet.Site) { hold(s, status.Fresh, "100").Lags = []status.Lag{{Reason: reason}} }
	}
	declare := func(started bool) func(*fleet.Site) {
		return func(s *fleet.Site) { s.Pods = []*fleet.Pod{{Started: started, Volumes: []fleet.Volume{{Name: "v"}}}} }
	}
	for name, c := range map[string]struct {
		answer          func(*fleet.Site)
		want, filesOnly string
	}{
		"same version":           {holds(status.Fresh, "100"), "current", "current"},
		"later version":          {holds(status.Fresh, "1000"), "current", "current"},
		"earlier, sorting later": {holds(status.Fresh, "99"), "behind", "behind"},
		"no version":             {holds(status.Fresh, ""), "behind", "behind"},
		"version is no number":   {holds(status.Fresh, "zzzz"), "behind", "behind"},
		"stale at the version":   {holds(status.Stale, "100"), "behind", "behind"},
		"unknown state":          {holds("new", "100"), "behind", "behind"},
		"being published":        {holds(status.Publishing, ""), "behind", "behind"},
		"frozen earlier":         {holds(status.Frozen, "1"), "restart", "frozen"},
		"frozen, no version":     {holds(status.Frozen, ""), "restart", "frozen"},
		"frozen at the version":  {holds(status.Frozen, "100"), "current", "frozen"},
		"reload pending":         {lags(status.ReloadPending), "behind", "current"},
		"reload failed":          {lags(status.ReloadFailed), "behind", "current"},
		"old subPath":            {lags(status.SubPathBehind), "behind", "behind"},
		"sandbox":                {lags(status.ContainerUnseen), "behind", "behind"},
		"unknown lag":            {lags("New"), "behind", "behind"},
		"other kind":             {func(s *fleet.Site) { hold(s, status.Stale, "1").Sources[0].Kind = "ConfigMap" }, "unused", "unused"},
		"other object":           {func(s *fleet.Site) { hold(s, status.Stale, "1").Sources[0].Namespace = "x" }, "unused", "unused"},
		"from another namespace": {func(s *fleet.Site) { hold(s, status.Fresh, "1").Namespace = "x" }, "behind", "behind"},
		"silent node":            {func(s *fleet.Site) { s.Err = errors.New("silent") }, "behind", "behind"},
		"untracked":              {func(s *fleet.Site) { s.Report.Untracked = 1 }, "behind", "behind"},
		"too large an answer":    {func(s *fleet.Site) { s.Report.Omitted = 1 }, "behind", "behind"},
		"running, not reported":  {declare(true), "behind", "behind"},
		"pending, not reported":  {declare(false), "unused", "unused"},
	} {
		s := &script{answer: c.answer, pods: []*fleet.Pod{podMade(-time.Hour)}}
		assert.Equal(t, c.want, summarize(wait(t, s, rotation.Options{})), name)
		assert.Equal(t, c.filesOnly, summarize(wait(t, s, rotation.Options{FilesOnly: true})), name)
	}
}

func TestPodMadeAfterTheChangeHasNoOldCopy(t *testing.T) {
	for name, answer := range map[string]func(*fleet.Site){
		"sandbox": func(s *fleet.Site) {
			hold(s, status.Fresh, "100").Lags = []status.Lag{{Reason: status.ContainerUnseen}}
		},
		"frozen":            func(s *fleet.Site) { hold(s, status.Frozen, "") },
		"nodePublishSecret": func(s *fleet.Site) { deliver(s, written) },
	} {
		assert.Equal(t, "current", summarize(wait(t, &script{answer: answer, pods: []*fleet.Pod{podMade(time.Minute)}}, rotation.Options{})), name)
	}
}

func TestEveryObjectMustBeCurrent(t *testing.T) {
	s := &script{answer: func(s *fleet.Site) {
		v := hold(s, status.Fresh, "100")
		v.Sources = append(v.Sources, status.Source{Kind: "ConfigMap", Namespace: "ns", Name: "db", Version: "99"})
	}}
	p := wait(t, s, rotation.Options{Objects: []spec.Ref{{Kind: spec.ConfigMap, Namespace: "ns", Name: "db"}}})
	require.Equal(t, "behind", summarize(p))
	assert.Equal(t, `holds version 99 of ConfigMap "ns/db"`, p.Behind[0].Reason)
}

func TestReturnsWhenCaughtUpOrAtTheTimeout(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		start := time.Now()
		s := &script{answer: func(s *fleet.Site) {
			if hold(s, status.Fresh, "99"); time.Since(start) > time.Minute {
				hold(s, status.Fresh, "100")
			}
		}}
		assert.Contains(t, wait(t, s, rotation.Options{Timeout: 30 * time.Second}).Behind[0].Reason, "holds version 99")
		assert.Equal(t, 30*time.Second, time.Since(start))
		assert.Empty(t, wait(t, s, rotation.Options{Timeout: time.Hour}).Behind)
		assert.Less(t, time.Since(start), 63*time.Second)
	})
}

func deliver(s *fleet.Site, at time.Time) {
	v := hold(s, status.Fresh, "")
	v.Sources[0].Delivered, v.DeliveredAt = true, at
}

func TestNodePublishSecretNeedsADeliveryThatBeganLater(t *testing.T) {
	for name, skew := range map[string]time.Duration{"node's clock ahead": time.Hour, "node's clock behind": -time.Hour} {
		synctest.Test(t, func(t *testing.T) {
			start := time.Now()
			s := &script{answer: func(s *fleet.Site) { deliver(s, time.Now().Truncate(time.Minute).Add(skew)) }}
			assert.Len(t, wait(t, s, rotation.Options{Timeout: time.Hour}).Current, 1, name)
			assert.Equal(t, 2*time.Minute, time.Since(start).Truncate(time.Minute), name)
		})
	}
}

func TestNodePublishSecretOfAStartingPod(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		old := podMade(0)
		old.UID, old.Volumes = "old", []fleet.Volume{{Name: "v", NodePublishSecret: "db"}}
		s := &script{pods: []*fleet.Pod{old}}
		assert.Contains(t, wait(t, s, rotation.Options{}).Behind[0].Reason, "not mounted yet")

		s.answer = func(site *fleet.Site) {
			s.pods = []*fleet.Pod{podMade(0)}
			deliver(site, written)
		}
		assert.Empty(t, wait(t, s, rotation.Options{Timeout: time.Minute}).Behind, "a pod made during the wait has the new Secret")
	})
}
