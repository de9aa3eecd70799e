//go:build e2e

package e2e

import (
	"context"
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"github.com/keymount/keymount/test/cluster"
)

const startupTaint = "keymount.dev/starting"

// deployLabelled labels the namespace, and creates the Deployment "web", which
// mounts the Secret "db" as the ordinary volume "creds". It does not wait for the pod.
func (s *scene) deployLabelled() {
	s.Helper()
	s.makeLive()
	s.follows("first")
	require.NoError(s, admin.Apply(s.Context(), s.namespace, `
apiVersion: apps/v1
kind: Deployment
metadata: {name: web}
spec:
  selector: {matchLabels: {app: web}}
  template:
    metadata: {labels: {app: web}}
    spec:
      serviceAccountName: `+account+`
      terminationGracePeriodSeconds: 1
      containers: [{name: app, image: "`+probeImage+`", volumeMounts: [{name: creds, mountPath: /creds}]}]
      volumes: [{name: creds, secret: {secretName: db}}]`))
}

func (s *scene) waitUnschedulable() {
	s.Helper()
	s.until(func() error {
		if reasons := s.kubectl("get", "pods", "--output", `jsonpath={.items[*].status.conditions[?(@.type=="PodScheduled")].reason}`); reasons != corev1.PodReasonUnschedulable {
			return fmt.Errorf("the pod is not waiting for a node: %q", reasons)
		}
		return nil
	})
}

func (s *scene) waitTaints(want string) {
	s.Helper()
	s.until(func() error {
		if got := s.kubectl("get", "node", cluster.NodeName, "--output", "jsonpath={.spec.taints[*].key}"); got != want {
			return fmt.Errorf("the node has the taints %q, want %q", got, want)
		}
		return nil
	})
}

func TestStartupTaintHoldsPodsUntilTheDriverIsRegistered(t *testing.T) {
	needPolicy(t)
	s := alone(t)
	// Kubelet never looks in this directory, so a driver there runs and is not registered.
	const wrong = "/run/not-kubelets"
	require.NoError(t, os.MkdirAll(wrong+"/pods", 0o750))
	require.NoError(t, os.MkdirAll(wrong+"/plugins_registry", 0o750))
	t.Cleanup(func() {
		_, err := admin.CoreV1().Nodes().Patch(context.Background(), cluster.NodeName, types.MergePatchType, []byte(`{"spec": {"taints": null}}`), metav1.PatchOptions{})
		assert.NoError(t, err)
		assert.NoError(t, unix.Unmount(wrong+"/plugins/"+cluster.DriverName+"/state", 0))
	})
	upgrade := s.reconfigure()
	s.kubectl("taint", "node", cluster.NodeName, "other=:PreferNoSchedule", startupTaint+"=:NoSchedule")
	assert.Contains(t, s.waitDiagnosis("nothing lifts the taint"), "startupTaint="+startupTaint)

	// The driver tolerates its own taint, whatever else it is told to tolerate.
	options := "startupTaint=" + startupTaint + ",tolerations[0].key=unrelated,tolerations[0].operator=Exists"
	upgrade("--set", options, "--set", "kubeletDir="+wrong)
	s.deployLabelled()
	s.waitUnschedulable()
	s.until(func() error {
		name := s.kubectl("--namespace", cluster.DriverNamespace, "get", "pods", "--output", "jsonpath={.items[*].metadata.name}")
		body, err := admin.CoreV1().Pods(cluster.DriverNamespace).ProxyGet("http", name, "9808", "readyz", nil).DoRaw(t.Context())
		if err == nil || !strings.Contains(string(body), "kubelet has not found the socket "+wrong) {
			return fmt.Errorf("/readyz says %q", body)
		}
		return nil
	})
	assert.Contains(t, s.waitDiagnosis("kubelet has not registered it"), "kubeletDir")
	s.waitUnschedulable()

	upgrade("--set", options)
	p := s.readyWith("app=web", nil)
	assert.Empty(t, s.kubectl("get", "events", "--field-selector", "reason=FailedMount", "--output", "name"), "the pod paid no back-off")
	s.follows("second", p)
	s.waitTaints("other")
	assert.Regexp(t, "start-up taint +ok", s.doctor())

	// An autoscaler may add the taint after the driver has started.
	s.kubectl("taint", "node", cluster.NodeName, startupTaint+"=late:NoSchedule", startupTaint+"=late:PreferNoSchedule")
	s.waitTaints("other")

	s.assertDriverMayOnlyLiftItsTaint()
}

// assertDriverMayOnlyLiftItsTaint tries other changes with a token of the driver's pod.
func (s *scene) assertDriverMayOnlyLiftItsTaint() {
	s.Helper()
	config := rest.AnonymousClientConfig(admin.Config)
	config.BearerToken = strings.TrimSpace(s.kubectl("--namespace", cluster.DriverNamespace, "create", "token", cluster.Release,
		"--bound-object-kind", "Pod", "--bound-object-name", s.driver().Name))
	asDriver, err := kubernetes.NewForConfig(config)
	require.NoError(s, err)
	const other = "node2"
	_, err = admin.CoreV1().Nodes().Create(s.Context(), &corev1.Node{
		ObjectMeta: named(other), Spec: corev1.NodeSpec{Taints: []corev1.Taint{{Key: startupTaint, Effect: corev1.TaintEffectNoSchedule}}},
	}, metav1.CreateOptions{})
	require.NoError(s, err)
	s.deleteAtEnd("node", other)

	for _, try := range []struct{ node, patch, refusal string }{
		{other, `{"op": "remove", "path": "/spec/taints/0"}`, "only the node that it runs on"},
		{cluster.NodeName, `{"op": "remove", "path": "/spec/taints/0"}`, "only remove the taint"},
		{cluster.NodeName, `{"op": "add", "path": "/spec/taints/-", "value": {"key": "` + startupTaint + `", "effect": "NoExecute"}}`, "only remove the taint"},
		{cluster.NodeName, `{"op": "add", "path": "/spec/unschedulable", "value": true}`, "nothing else in a node's spec"},
		{cluster.NodeName, `{"op": "add", "path": "/metadata/labels/pool", "value": "a"}`, "nothing else in a node's metadata"},
		{cluster.NodeName, `{"op": "remove", "path": "/metadata/annotations"}`, "nothing else in a node's metadata"},
		{cluster.NodeName, `{"op": "add", "path": "/metadata/finalizers", "value": ["a.example/b"]}`, "nothing else in a node's metadata"},
	} {
		_, err := asDriver.CoreV1().Nodes().Patch(s.Context(), try.node, types.JSONPatchType, []byte("["+try.patch+"]"), metav1.PatchOptions{DryRun: []string{metav1.DryRunAll}})
		assert.ErrorContains(s, err, try.refusal, try.patch)
	}
}

func TestLabelledPodsSurviveARebootAndADrain(t *testing.T) {
	s := alone(t)
	s.deployLabelled()
	p, driver := s.readyWith("app=web", nil), s.driver()

	start := s.stop(cluster.Kubelet)
	s.powerOff()
	s.follows("while off")
	start()
	p.waitFile("/creds/password", marked("while off"))
	s.follows("after the reboot", p)
	driver = driver.successor()

	t.Cleanup(func() {
		_, err := admin.Kubectl(context.Background(), "uncordon", cluster.NodeName)
		assert.NoError(t, err)
	})
	// With --force, for the pods without a controller that earlier tests are still deleting.
	s.kubectl("drain", cluster.NodeName, "--ignore-daemonsets", "--force", "--timeout", cluster.Patience.String())
	assert.Empty(t, p.mounts())
	assert.Equal(t, driver.container(), s.driver().container(), "the driver stays to unmount")
	s.waitUnschedulable()
	s.kubectl("uncordon", cluster.NodeName)
	s.follows("after the drain", s.readyWith("app=web", p))
}
