package integration

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	"github.com/keymount/keymount/test/harness"
)

// Each test gives one tenant a large input, under a limit far below the chart's.

// neighbourIsUntouched updates a running volume, and starts another.
func (n *node) neighbourIsUntouched(running *volume) {
	n.t.Helper()
	n.secret("db", password(v2))
	running.reaches(password(v2))
	n.pod("later", fromDB()).publish().holds(password(v2))
}

func TestManyVolumesBesideALargeTemplate(t *testing.T) {
	n := newCappedNode(t, 64)
	neighbour := n.running(fromDB())
	n.openNamespace("greedy")
	n.secret("greedy/db", password(v1))
	first := n.pod("greedy/app", fromDB(), harness.AddLargeSibling)
	var results []func() error
	for _, declared := range first.Pod.Spec.Volumes[2:] {
		small := *first.Volume
		small.Name = declared.Name
		results = append(results, (&volume{&small, n, n.Kubelet.Target(&small)}).publishAsync())
	}
	for _, published := range results {
		require.NoError(t, published())
	}
	n.neighbourIsUntouched(neighbour)
}

func TestPodsWithVeryManyLabels(t *testing.T) {
	n := newCappedNode(t, 64)
	neighbour := n.running(fromDB())
	labels := harness.TinyEntries(120_000)
	for i := range 12 {
		v := n.pod(fmt.Sprint("greedy/p", i), attributes{"sources": harness.PodNameSource})
		if i%2 == 0 {
			v.publish()
		}
		v.edit(func(pod *corev1.Pod) { pod.Labels = labels })
		v.publish().holds(files{"name": v.Pod.Name})
	}
	require.Less(t, n.metric(t, "keymount_budget_largest_namespace_bytes"), 2*mebibyte)
	n.neighbourIsUntouched(neighbour)
}

func TestRestartBesidePodsWithVeryManyArguments(t *testing.T) {
	n := newCappedNode(t, 64)
	neighbour := n.running(fromDB())
	witness := n.pod("witness", attributes{"sources": labelSource}, withLabel("tier", "a")).publish()
	n.Kill()
	args := make([]string, 600_000)
	for i := range 60 {
		n.pod(fmt.Sprint("greedy/p", i), nil, func(pod *corev1.Pod) { pod.Spec.Volumes, pod.Spec.Containers[0].Args = nil, args })
	}
	witness.edit(withLabel("tier", "b"))
	n.start()
	witness.reaches(files{"labels": `tier="b"`})
	n.neighbourIsUntouched(neighbour)
}

func TestObjectsOfVeryManyTinyKeys(t *testing.T) {
	n := newCappedNode(t, 64)
	neighbour := n.running(fromDB())
	n.openNamespace("greedy")
	keys := harness.TinyEntries(100_000)
	for i := range 20 {
		n.configMap(fmt.Sprint("greedy/c", i), keys)
	}
	n.pod("greedy/app", attributes{"sources": lines(20, "- configMap: {name: c%[1]d, items: [{key: a, path: f%[1]d}]}")}).refused("budget")
	n.neighbourIsUntouched(neighbour)
}
