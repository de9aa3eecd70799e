package doctor

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/go-logr/logr"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/labels"
)

// checkNodes finds out for each Linux node whether it has a registered driver, or why not.
func (c *cluster) checkNodes() (findings []Finding) {
	if c.driver == nil {
		return nil
	}
	registered := map[string]bool{}
	for _, node := range c.csiNodes {
		registered[node.Name] = slices.ContainsFunc(node.Spec.Drivers, func(d storagev1.CSINodeDriver) bool { return d.Name == c.DriverName })
	}
	pods := map[string]*corev1.Pod{}
	for i := range c.pods {
		pod := &c.pods[i]
		if other := pods[nodeOf(pod)]; other == nil || other.CreationTimestamp.Before(&pod.CreationTimestamp) {
			pods[nodeOf(pod)] = pod
		}
	}
	working := 0
	for _, node := range c.nodes {
		switch pod := pods[node.Name]; {
		case !slices.ContainsFunc(node.Status.Conditions, func(c corev1.NodeCondition) bool {
			return c.Type == corev1.NodeReady && c.Status == corev1.ConditionTrue
		}):
			findings = append(findings, finding(Note, "the node itself is not ready").about(node.Name))
		case pod == nil:
			findings = append(findings, c.whyNoPod(&node).about(node.Name))
		case !registered[node.Name] || condition(pod, corev1.PodReady).Status != corev1.ConditionTrue:
			findings = append(findings, c.whyNotReady(pod, registered[node.Name]).about(node.Name))
		default:
			working++
		}
	}
	state := OK
	if working < len(c.nodes) {
		state = Note
	}
	return slices.Insert(findings, 0, finding(state, "%d of %d Linux nodes have a registered driver", working, len(c.nodes)))
}

// nodeOf also knows the node of a DaemonSet's pod that is not scheduled yet.
func nodeOf(pod *corev1.Pod) string {
	if affinity := pod.Spec.Affinity; pod.Spec.NodeName == "" && affinity != nil && affinity.NodeAffinity != nil {
		for _, term := range cmp.Or(affinity.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution, &corev1.NodeSelector{}).NodeSelectorTerms {
			if len(term.MatchFields) == 1 && len(term.MatchFields[0].Values) == 1 {
				return term.MatchFields[0].Values[0]
			}
		}
	}
	return pod.Spec.NodeName
}

func condition(pod *corev1.Pod, kind corev1.PodConditionType) corev1.PodCondition {
	for _, c := range pod.Status.Conditions {
		if c.Type == kind {
			return c
		}
	}
	return corev1.PodCondition{}
}

func (c *cluster) whyNoPod(node *corev1.Node) Finding {
	spec := &c.driver.Spec.Template.Spec
	if !labels.SelectorFromSet(spec.NodeSelector).Matches(labels.Set(node.Labels)) {
		return finding(Problem, "no driver pod, because of its nodeSelector").fix("remove from the chart value nodeSelector what excludes these nodes")
	}
	for _, taint := range node.Spec.Taints {
		// Every DaemonSet tolerates Kubernetes' own taints.
		if taint.Effect != corev1.TaintEffectPreferNoSchedule && !strings.HasPrefix(taint.Key, "node.kubernetes.io/") &&
			!slices.ContainsFunc(spec.Tolerations, func(t corev1.Toleration) bool { return t.ToleratesTaint(logr.Discard(), &taint, true) }) {
			return finding(Problem, "no driver pod, because it does not tolerate the taint %s", taint.Key).set("tolerations[0].operator=Exists")
		}
	}
	if status := c.driver.Status; spec.Affinity != nil && status.DesiredNumberScheduled == status.CurrentNumberScheduled {
		return finding(Problem, "no driver pod, because of its affinity").set("affinity=null")
	}
	switch refusal := c.lastWarning(c.driver, "FailedCreate"); {
	case strings.Contains(refusal, "violates PodSecurity"):
		return finding(Problem, "Pod Security refuses the driver's pod").
			fix("kubectl label --overwrite namespace %s pod-security.kubernetes.io/enforce=privileged", c.DriverNamespace)
	case strings.Contains(refusal, "insufficient quota to match these scopes"):
		return finding(Problem, "the driver's priority class needs a ResourceQuota").set("resourceQuota.create=true")
	case strings.Contains(refusal, "security context constraint"):
		return finding(Problem, "no SCC admits the driver's pod").set("openshift.enabled=true")
	default:
		return finding(Problem, "no driver pod: %s", cmp.Or(refusal, "none has been created yet")).
			fix("kubectl describe daemonset --namespace %s %s", c.DriverNamespace, c.driver.Name)
	}
}

func (c *cluster) whyNotReady(pod *corev1.Pod, registered bool) Finding {
	const kubeletDir = "kubeletDir to kubelet's --root-dir"
	var container corev1.ContainerStatus
	if len(pod.Status.ContainerStatuses) > 0 {
		container = pod.Status.ContainerStatuses[0]
	}
	waiting := cmp.Or(container.State.Waiting, &corev1.ContainerStateWaiting{})
	ended := cmp.Or(container.State.Terminated, container.LastTerminationState.Terminated)
	scheduled, mount := condition(pod, corev1.PodScheduled), c.lastWarning(pod, "FailedMount")
	switch {
	case pod.DeletionTimestamp != nil:
		return finding(Note, "the driver's pod is being replaced")
	case strings.Contains(scheduled.Message, "free ports"):
		return finding(Problem, "another pod on the host's network has one of the driver's ports").set("ports.http and ports.status to free ports")
	case strings.Contains(waiting.Reason, "Image"):
		return finding(Problem, "cannot pull the image %s", pod.Spec.Containers[0].Image).set("image.repository to where you pushed it, and imagePullSecrets if that needs a login")
	case strings.Contains(waiting.Message, "not a shared mount"):
		return finding(Problem, "kubelet's directory is not on a shared mount").fix("on the node: mount --make-rshared /")
	case container.State.Running != nil && !registered:
		return finding(Problem, "the driver runs, but kubelet has not registered it").set(kubeletDir)
	case container.State.Running != nil:
		return finding(Problem, "the driver runs, but is not ready").fix("kubectl logs --namespace %s %s", pod.Namespace, pod.Name)
	case ended != nil && ended.Reason == "OOMKilled":
		return finding(Problem, "the driver ran out of memory").set("memoryBudget higher, which raises its limit")
	case ended != nil:
		// The message is the end of the log.
		_, why, _ := strings.Cut("\n"+ended.Message, "\nkeymount-driver: ")
		why, _, _ = strings.Cut(why, "\n")
		return finding(Problem, "the driver stops: %s", cmp.Or(why, fmt.Sprintf("%s, exit code %d", ended.Reason, ended.ExitCode))).
			fix("kubectl logs --previous --namespace %s %s", pod.Namespace, pod.Name)
	case strings.Contains(mount, "hostPath type check failed"):
		_, missing, _ := strings.Cut(mount, "hostPath type check failed: ")
		if dir := c.flag("kubelet-dir"); strings.HasPrefix(missing, dir+"/pods ") || strings.HasPrefix(missing, dir+"/plugins") {
			return finding(Problem, "%s is not kubelet's directory", dir).set(kubeletDir)
		}
		return finding(Problem, "on the node, %s", missing).set(c.nodeAccessValue())
	}
	return finding(Problem, "the driver's pod has not started: %s", cmp.Or(scheduled.Message, waiting.Reason, string(pod.Status.Phase))).
		fix("kubectl describe pod --namespace %s %s", pod.Namespace, pod.Name)
}
