//go:build e2e

package e2e

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/moby/sys/mountinfo"
	"github.com/prometheus/procfs"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/keymount/keymount/test/cluster"
	"github.com/keymount/keymount/test/harness"
)

// spareNode is a driver on the real API server, for a node that has no kubelet.
// A kubelet would spend minutes on the pods that it gets.
type spareNode struct {
	*scene
	kubelet *harness.Kubelet
	driver  *exec.Cmd
	// limit is the chart's. This cluster's runtime enforces none, so here the kernel does.
	limit int64
}

const spareNodeName = "spare"

func (s *scene) spareNode() *spareNode {
	dir, err := os.MkdirTemp("/run", "spare") // Short, for the length of socket paths.
	require.NoError(s, err)
	n := &spareNode{scene: s, limit: s.driver().Spec.Containers[0].Resources.Limits.Memory().Value()}
	n.kubelet, err = harness.NewKubelet(dir, filepath.Join(dir, "plugins", cluster.DriverName, "csi.sock"))
	require.NoError(s, err)
	_, err = cluster.Run(s.Context(), "", "env", "CGO_ENABLED=0", "go", "build", "-C", admin.Root, "-o", dir, "./cmd/keymount-driver")
	require.NoError(s, err)
	s.Cleanup(func() {
		mounts, err := mountinfo.GetMounts(mountinfo.PrefixFilter(dir))
		assert.NoError(s, err)
		for _, m := range mounts {
			assert.NoError(s, unix.Unmount(m.Mountpoint, unix.MNT_DETACH))
		}
		assert.NoError(s, os.RemoveAll(dir))
	})
	// Pods on a node that does not exist would be collected.
	s.deleteAtEnd("node", spareNodeName)
	put(s, admin.CoreV1().Nodes(), &corev1.Node{ObjectMeta: named(spareNodeName)})
	return n
}

func (n *spareNode) start() {
	n.driver = exec.Command("prlimit", fmt.Sprint("--data=", n.limit), filepath.Join(n.kubelet.Dir, "keymount-driver"), //nolint:noctx // stop ends it.
		"--node-name", spareNodeName, "--kubelet-dir", n.kubelet.Dir, "--kubeconfig", admin.Kubeconfig)
	require.NoError(n, n.driver.Start())
	ctx, cancel := context.WithTimeout(n.Context(), cluster.Patience)
	defer cancel()
	require.NoError(n, n.kubelet.AwaitPlugin(ctx))
}

// stop checks the driver's peak.
func (n *spareNode) stop() {
	process, err := procfs.NewProc(n.driver.Process.Pid)
	require.NoError(n, err)
	status, err := process.NewStatus()
	require.NoError(n, err)
	n.Logf("the driver's peak was %d MiB, of %d", status.VmHWM>>20, n.limit>>20)
	assert.Less(n, int64(status.VmHWM), n.limit/2, "the other half is for the pages of volumes")
	require.NoError(n, n.driver.Process.Signal(unix.SIGTERM))
	assert.NoError(n, n.driver.Wait())
}

// schedule creates a pod in a scene, and returns its first volume.
func (n *spareNode) schedule(s *scene, name string, attributes data, change option) *harness.Volume {
	pod := harness.NewPod(name, attributes)
	pod.Spec.NodeName, pod.Spec.ServiceAccountName = spareNodeName, account
	change(pod)
	pod, err := admin.CoreV1().Pods(s.namespace).Create(n.Context(), pod, metav1.CreateOptions{})
	require.NoError(n, err)
	n.Cleanup(func() {
		assert.NoError(n, admin.CoreV1().Pods(s.namespace).Delete(context.Background(), name, *metav1.NewDeleteOptions(0)))
	})
	return &harness.Volume{Pod: pod, Name: harness.VolumeName}
}

func (n *spareNode) waitFile(v *harness.Volume, file, want string) {
	n.Helper()
	n.until(func() error {
		got, err := os.ReadFile(filepath.Join(n.kubelet.Target(v), file))
		if err == nil && string(got) != want {
			return fmt.Errorf("%s is not %q", file, want)
		}
		return err
	})
}

func TestGreedyTenantNeitherKillsTheDriverNorStopsANeighbour(t *testing.T) {
	s, greedy := alone(t), newScene(t)
	s.database()
	greedy.database()
	n := s.spareNode()
	// These two would each hold a gigabyte of the pods.
	s.stop("controller-manager")
	s.stop("scheduler")
	n.start()
	defer n.stop()
	publish := func(name string) *harness.Volume {
		v := n.schedule(s, name, data{"sources": "- secret: {name: db}\n" + harness.PodNameSource}, func(*corev1.Pod) {})
		v.Token = s.podToken(s.namespace, account, name)
		require.NoError(t, n.kubelet.Publish(t.Context(), v))
		return v
	}
	neighbour := publish("neighbour")

	siblings := n.schedule(greedy, "siblings", data{"secretName": "db"}, harness.AddLargeSibling)
	siblings.Token = greedy.podToken(greedy.namespace, account, "siblings")
	var publishes errgroup.Group
	for _, declared := range siblings.Pod.Spec.Volumes {
		v := *siblings
		v.Name = declared.Name
		publishes.Go(func() error { return n.kubelet.Publish(t.Context(), &v) })
	}
	require.NoError(t, publishes.Wait())
	labels := harness.TinyEntries(120_000)
	for i := range 4 {
		v := n.schedule(greedy, fmt.Sprint("labels-", i), data{"sources": harness.PodNameSource}, func(*corev1.Pod) {})
		require.NoError(t, n.kubelet.Publish(t.Context(), v))
		// The API server would take a minute to note who set each label.
		for _, patch := range []any{map[string]any{"managedFields": []data{{}}}, map[string]any{"labels": labels}} {
			body, err := json.Marshal(map[string]any{"metadata": patch})
			require.NoError(t, err)
			_, err = admin.CoreV1().Pods(greedy.namespace).Patch(t.Context(), v.Pod.Name, types.MergePatchType, body, metav1.PatchOptions{})
			require.NoError(t, err)
		}
	}
	args := make([]string, 600_000)
	for i := range 60 {
		n.schedule(greedy, fmt.Sprint("args-", i), nil, func(p *corev1.Pod) {
			p.Spec.Volumes, p.Spec.Containers[0].VolumeMounts, p.Spec.Containers[0].Args = nil, nil, args
		})
	}

	n.stop()
	n.start()
	s.follows("second")
	n.waitFile(neighbour, "password", marked("second"))
	n.waitFile(publish("later"), "name", "later")
}
