package doctor

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	admissionv1 "k8s.io/api/admissionregistration/v1"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/version"
)

// healthy is a default install on Kubernetes 1.36, with one labelled namespace.
func healthy(nodes int) *cluster {
	const name = "csi.keymount.dev"
	linux := map[string]string{corev1.LabelOSStable: "linux"}
	spec := corev1.PodSpec{
		NodeSelector: linux,
		Containers:   []corev1.Container{{Image: "keymount:1", Args: []string{"--kubelet-dir=/var/lib/kubelet", "--impersonate-node"}}},
	}
	c := &cluster{
		Options: Options{DriverName: name, DriverNamespace: "keymount-system"},
		version: version.MustParseGeneric("v1.36.1-eks-1a2b"),
		csiDriver: &storagev1.CSIDriver{Spec: storagev1.CSIDriverSpec{
			PodInfoOnMount: new(true), RequiresRepublish: new(true), TokenRequests: []storagev1.TokenRequest{{}},
		}},
		driver:         &appsv1.DaemonSet{ObjectMeta: metav1.ObjectMeta{Name: "keymount", UID: "set"}, Spec: appsv1.DaemonSetSpec{Template: corev1.PodTemplateSpec{Spec: spec}}},
		namespaces:     []corev1.Namespace{{ObjectMeta: metav1.ObjectMeta{Name: "shop", Labels: map[string]string{liveLabel: "true"}}}},
		may:            map[action]bool{},
		policyAPI:      "v1",
		policy:         &admissionv1.MutatingAdmissionPolicy{},
		policyBindings: []admissionv1.MutatingAdmissionPolicyBinding{{Spec: admissionv1.MutatingAdmissionPolicyBindingSpec{PolicyName: policyName}}},
	}
	for _, do := range slices.Concat(ownActions(), impersonationActions(), taintActions(), trustedActions("shop")) {
		c.may[do] = true
	}
	for i := range nodes {
		node := metav1.ObjectMeta{Name: fmt.Sprint("node", i), Labels: linux}
		spec.NodeName = node.Name
		c.nodes = append(c.nodes, corev1.Node{ObjectMeta: node, Status: corev1.NodeStatus{Conditions: []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionTrue}}}})
		c.csiNodes = append(c.csiNodes, storagev1.CSINode{ObjectMeta: node, Spec: storagev1.CSINodeSpec{Drivers: []storagev1.CSINodeDriver{{Name: name}}}})
		c.pods = append(c.pods, corev1.Pod{ObjectMeta: metav1.ObjectMeta{Name: "on-" + node.Name, Namespace: c.DriverNamespace, UID: "pod"}, Spec: spec, Status: corev1.PodStatus{
			Conditions:        []corev1.PodCondition{{Type: corev1.PodReady, Status: corev1.ConditionTrue}},
			ContainerStatuses: []corev1.ContainerStatus{{State: corev1.ContainerState{Running: &corev1.ContainerStateRunning{}}}},
		}})
	}
	return c
}

type change = func(*cluster)

func args(args ...string) change {
	return func(c *cluster) { c.driver.Spec.Template.Spec.Containers[0].Args = args }
}

func kubernetes(release string) change {
	return func(c *cluster) { c.version = version.MustParseGeneric(release) }
}

func noPolicy(c *cluster) { c.policy, c.policyBindings = nil, nil }

func noPod(c *cluster) { c.pods = nil }

func warning(about metav1.ObjectMeta, reason, message string) change {
	return func(c *cluster) {
		c.warnings = append(c.warnings, corev1.Event{InvolvedObject: corev1.ObjectReference{UID: about.UID}, Reason: reason, Message: message})
	}
}

func refused(message string) []change {
	return []change{noPod, warning(metav1.ObjectMeta{UID: "set"}, "FailedCreate", message)}
}

func container(status corev1.ContainerStatus) change {
	return func(c *cluster) {
		c.pods[0].Status = corev1.PodStatus{ContainerStatuses: []corev1.ContainerStatus{status}}
	}
}

func waiting(reason, message string) change {
	return container(corev1.ContainerStatus{State: corev1.ContainerState{Waiting: &corev1.ContainerStateWaiting{Reason: reason, Message: message}}})
}

func unmountable(what string) []change {
	return []change{waiting("ContainerCreating", ""), warning(metav1.ObjectMeta{UID: "pod"}, "FailedMount", "MountVolume.SetUp failed : hostPath type check failed: "+what)}
}

func tainted(key string) change {
	return func(c *cluster) {
		c.nodes[0].Spec.Taints = []corev1.Taint{{Key: key, Effect: corev1.TaintEffectNoSchedule}}
	}
}

func inState(findings []Finding, state State) []Finding {
	return slices.DeleteFunc(findings, func(f Finding) bool { return f.State != state })
}

func TestAHealthyClusterHasNothingToMend(t *testing.T) {
	findings := healthy(3).findings()
	require.NotEmpty(t, findings)
	for _, f := range findings {
		assert.Equal(t, OK, f.State, f.Detail)
		assert.Empty(t, f.Fix)
	}
}

func TestEachFaultIsOneProblemWithItsFix(t *testing.T) {
	for fix, changes := range map[string][]change{
		"helm install":               {noPolicy, func(c *cluster) { c.driver, c.csiDriver, c.namespaces = nil, nil, nil }},
		"--driver-namespace storage": {noPolicy, func(c *cluster) { c.driver, c.elsewhere = nil, []string{"storage"} }},
		"helm upgrade":               {func(c *cluster) { c.csiDriver.Spec.PodInfoOnMount = nil }},
		"apply the manifests":        {func(c *cluster) { c.may[impersonationActions()[0]] = false }},
		"with the values":            {args("--impersonate-node", "--startup-taint=a/b")}, // Without its admission policy.
		"nodeSelector":               {noPod, func(c *cluster) { c.nodes[0].Labels = nil }},
		"tolerations":                {noPod, tainted("gpu")},
		"affinity":                   {noPod, func(c *cluster) { c.driver.Spec.Template.Spec.Affinity = &corev1.Affinity{} }},
		"enforce=privileged":         refused(`pods "a" is forbidden: violates PodSecurity "baseline:latest"`),
		"resourceQuota.create=true":  refused("insufficient quota to match these scopes: [{PriorityClass In [system-node-critical]}]"),
		"openshift.enabled=true":     refused("unable to validate against any security context constraint"),
		"describe daemonset":         append(refused("a webhook said no"), tainted(corev1.TaintNodeUnschedulable)),
		"image.repository":           {waiting("ImagePullBackOff", "")},
		"make-rshared":               {waiting("CreateContainerError", "path is mounted on / but it is not a shared mount")},
		"kubeletDir":                 {func(c *cluster) { c.csiNodes = nil }},
		"--root-dir":                 unmountable("/var/lib/kubelet/pods is not a directory"),
		"nodeAccess.kubeconfig to":   append(unmountable("/etc/kubelet.conf is not a file"), args("--node-kubeconfig=/etc/kubelet.conf"), kubernetes("1.34.0")),
		"logs --previous": {container(corev1.ContainerStatus{
			LastTerminationState: corev1.ContainerState{Terminated: &corev1.ContainerStateTerminated{Message: "Starting\nkeymount-driver: no credentials\n"}},
		})},
		"memoryBudget": {container(corev1.ContainerStatus{State: corev1.ContainerState{Terminated: &corev1.ContainerStateTerminated{Reason: "OOMKilled"}}})},
		"ports.http": {func(c *cluster) {
			pod := &c.pods[0]
			pod.Spec.NodeName, pod.Spec.Affinity = "", &corev1.Affinity{NodeAffinity: &corev1.NodeAffinity{
				RequiredDuringSchedulingIgnoredDuringExecution: &corev1.NodeSelector{NodeSelectorTerms: []corev1.NodeSelectorTerm{{
					MatchFields: []corev1.NodeSelectorRequirement{{Key: "metadata.name", Values: []string{"node0"}}},
				}}},
			}}
			pod.Status = corev1.PodStatus{Conditions: []corev1.PodCondition{{Type: corev1.PodScheduled, Message: "1 node(s) didn't have free ports"}}}
		}},
		"startupTaint=keymount.dev/starting":    {tainted("keymount.dev/starting")},
		"nodeAccess.impersonate=false":          {kubernetes("1.35.2")},
		"nodeAccess.impersonate=true":           {args(), noPolicy},
		"namespace shop keymount.dev/live=true": {func(c *cluster) { c.namespaces[0].Labels[liveLabel] = "True" }},
		"--feature-gates":                       {args(), noPolicy, kubernetes("1.34.0"), func(c *cluster) { c.policyAPI = "" }},
		"keymount migrate":                      {args(), noPolicy, kubernetes("1.29.0"), func(c *cluster) { c.policyAPI = "" }},
		"kubelet.conf": {args("--trusted-namespaces=shop"), kubernetes("1.34.0"), func(c *cluster) {
			c.policy.Spec.MatchConstraints = &admissionv1.MatchResources{NamespaceSelector: &metav1.LabelSelector{MatchLabels: map[string]string{"a": "b"}}}
		}},
	} {
		t.Run(fix, func(t *testing.T) {
			c := healthy(1)
			for _, apply := range changes {
				apply(c)
			}
			problems := inState(c.findings(), Problem)
			require.Len(t, problems, 1)
			assert.Contains(t, problems[0].Fix, fix)
			assert.NotContains(t, problems[0].Detail, "\n")
		})
	}
}

func TestWhatIsOffOrNotKeymountsFaultIsANote(t *testing.T) {
	c := healthy(2)
	args("--impersonate-node=false", "--trusted-namespaces=gone")(c)
	noPolicy(c)
	c.namespaces, c.nodes[0].Status, c.pods = nil, corev1.NodeStatus{}, c.pods[1:]
	assert.Empty(t, inState(c.findings(), Problem))
	var checks []string
	for _, f := range inState(c.findings(), Note) {
		checks = append(checks, f.Check)
	}
	assert.Equal(t, "nodes, nodes, node access, trusted namespaces, label", strings.Join(checks, ", "))
}

func TestOneFaultOnManyNodesIsOneFinding(t *testing.T) {
	c := healthy(5000)
	c.csiNodes = c.csiNodes[:1000]
	problems := inState(c.findings(), Problem)
	require.Len(t, problems, 1)
	assert.Len(t, problems[0].Names, 4000)
	assert.Equal(t, "1000 of 5000 Linux nodes have a registered driver", inState(c.findings(), Note)[0].Detail)
}
