package rotation_test

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/keymount/keymount/pkg/cli/fleet"
	"github.com/keymount/keymount/pkg/cli/rotation"
	"github.com/keymount/keymount/pkg/content/spec"
	"github.com/keymount/keymount/pkg/status"
)

// script is a cluster of one node, in which the Secret ns/db is at version 100.
type script struct {
	declared func() []fleet.Declared
	answer   func(n *fleet.Node)
}

func (script) Version(context.Context, spec.Ref) (string, error) { return "100", nil }

func (s script) Nodes(context.Context, string) ([]*fleet.Node, error) {
	n := &fleet.Node{Name: "node"}
	if s.declared != nil {
		n.Declared = s.declared()
	}
	return []*fleet.Node{n}, nil
}

func (s script) Ask(_ context.Context, nodes []*fleet.Node) {
	for _, n := range nodes {
		n.Report, n.Err = status.Report{}, nil
		s.answer(n)
	}
}

func (s script) wait(t *testing.T, timeout time.Duration) rotation.Progress {
	t.Helper()
	progress, err := rotation.Wait(t.Context(), s, spec.Ref{Kind: spec.Secret, Namespace: "ns", Name: "db"}, timeout, func(rotation.Progress) {})
	require.NoError(t, err)
	return progress
}

func hold(n *fleet.Node, state status.State, version string) *status.Volume {
	n.Report.Volumes = []status.Volume{{
		Namespace: "ns", Pod: "p", PodUID: "uid", Name: "v", State: state,
		Sources: []status.Source{{Kind: "Secret", Namespace: "ns", Name: "db", Version: version}},
	}}
	return &n.Report.Volumes[0]
}

func TestVerdicts(t *testing.T) {
	declare := func(d fleet.Declared) func(*fleet.Node) {
		return func(n *fleet.Node) { n.Declared = []fleet.Declared{d} }
	}
	for name, c := range map[string]struct {
		answer                  func(n *fleet.Node)
		current, behind, frozen int
	}{
		"same version":           {func(n *fleet.Node) { hold(n, status.Fresh, "100") }, 1, 0, 0},
		"later version":          {func(n *fleet.Node) { hold(n, status.Fresh, "1000") }, 1, 0, 0},
		"earlier, sorting later": {func(n *fleet.Node) { hold(n, status.Fresh, "99") }, 0, 1, 0},
		"no version":             {func(n *fleet.Node) { hold(n, status.Fresh, "") }, 0, 1, 0},
		"version is no number":   {func(n *fleet.Node) { hold(n, status.Fresh, "zzzz") }, 0, 1, 0},
		"stale at the version":   {func(n *fleet.Node) { hold(n, status.Stale, "100") }, 0, 1, 0},
		"unknown state":          {func(n *fleet.Node) { hold(n, "new", "100") }, 0, 1, 0},
		"frozen":                 {func(n *fleet.Node) { hold(n, status.Frozen, "1") }, 0, 0, 1},
		"other kind":             {func(n *fleet.Node) { hold(n, status.Stale, "1").Sources[0].Kind = "ConfigMap" }, 0, 0, 0},
		"other object":           {func(n *fleet.Node) { hold(n, status.Stale, "1").Sources[0].Namespace = "x" }, 0, 0, 0},
		"from another namespace": {func(n *fleet.Node) { hold(n, status.Fresh, "1").Namespace = "x" }, 0, 1, 0},
		"silent node":            {func(n *fleet.Node) { n.Err = errors.New("silent") }, 0, 1, 0},
		"untracked":              {func(n *fleet.Node) { n.Report.Untracked = 1 }, 0, 1, 0},
		"running, not reported":  {declare(fleet.Declared{Started: true}), 0, 1, 0},
		"pending, not reported":  {declare(fleet.Declared{}), 0, 0, 0},
	} {
		p := script{answer: c.answer}.wait(t, 0)
		assert.Equal(t, []int{c.current, c.behind, c.frozen}, []int{len(p.Current), len(p.Behind), len(p.Frozen)}, name)
	}
}

func TestReturnsWhenCaughtUpOrAtTheTimeout(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		start := time.Now()
		s := script{answer: func(n *fleet.Node) {
			if hold(n, status.Fresh, "99"); time.Since(start) > time.Minute {
				hold(n, status.Fresh, "100")
			}
		}}
		assert.Equal(t, "holds version 99", s.wait(t, 30*time.Second).Behind[0].Reason)
		assert.Equal(t, 30*time.Second, time.Since(start))
		assert.Empty(t, s.wait(t, time.Hour).Behind)
		assert.Less(t, time.Since(start), 63*time.Second)
	})
}

func deliver(n *fleet.Node, at time.Time) {
	v := hold(n, status.Fresh, "")
	v.Sources[0].Delivered, v.DeliveredAt = true, at
}

func TestNodePublishSecretNeedsADeliveryThatBeganLater(t *testing.T) {
	for name, skew := range map[string]time.Duration{"node's clock ahead": time.Hour, "node's clock behind": -time.Hour} {
		synctest.Test(t, func(t *testing.T) {
			start := time.Now()
			p := script{answer: func(n *fleet.Node) { deliver(n, time.Now().Truncate(time.Minute).Add(skew)) }}.wait(t, time.Hour)
			assert.Len(t, p.Current, 1, name)
			assert.Equal(t, 2*time.Minute, time.Since(start).Truncate(time.Minute), name)
		})
	}
}

func TestNodePublishSecretOfAStartingPod(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		start := time.Now()
		pod := fleet.Declared{Namespace: "ns", PodUID: "old", Name: "v", NodePublishSecret: "db"}
		s := script{declared: func() []fleet.Declared { return []fleet.Declared{pod} }, answer: func(*fleet.Node) {}}
		assert.Contains(t, s.wait(t, 0).Behind[0].Reason, "not mounted yet")

		s.answer = func(n *fleet.Node) { pod.PodUID = "uid"; deliver(n, start) }
		assert.Empty(t, s.wait(t, time.Minute).Behind, "a pod made during the wait has the new Secret")
	})
}
