package fleet

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/keymount/keymount/pkg/status"
)

const (
	driverLabel = "app.kubernetes.io/name=keymount"
	statusPort  = "status"
)

// Node is a node with a driver pod, or with pods that need one.
type Node struct {
	Name string
	// Declared are the Keymount volumes in the specs of its pods.
	Declared []Declared
	// Report is the driver's answer to Ask, and Err is why there is none.
	Report status.Report
	Err    error

	driver *corev1.Pod
}

// Declared is a Keymount volume as the API server knows it.
type Declared struct {
	Namespace, Pod, PodUID, Name string
	// NodePublishSecret is the name in nodePublishSecretRef, if any.
	NodePublishSecret string
	// Started says that the pod has started, so the volume must be mounted.
	Started bool
}

// Nodes lists, by name, the nodes that have Keymount pods in a namespace. For
// the empty namespace it lists those of all namespaces, and every driver's node.
func (c *Client) Nodes(ctx context.Context, namespace string) ([]*Node, error) {
	nodes := map[string]*Node{}
	nodeOf := func(pod *corev1.Pod) *Node {
		if nodes[pod.Spec.NodeName] == nil {
			nodes[pod.Spec.NodeName] = &Node{Name: pod.Spec.NodeName}
		}
		return nodes[pod.Spec.NodeName]
	}
	err := c.eachPod(ctx, c.opts.DriverNamespace, driverLabel, func(pod *corev1.Pod) {
		if n := nodeOf(pod); n.driver == nil || n.driver.CreationTimestamp.Before(&pod.CreationTimestamp) {
			n.driver = pod
		}
	})
	if err != nil {
		return nil, err
	}
	if len(nodes) == 0 {
		return nil, fmt.Errorf("namespace %q has no pod labelled %s; if the driver is elsewhere, set --driver-namespace", c.opts.DriverNamespace, driverLabel)
	}
	err = c.eachPod(ctx, namespace, "", func(pod *corev1.Pod) {
		if declared := c.declared(pod); len(declared) > 0 {
			n := nodeOf(pod)
			n.Declared = append(n.Declared, declared...)
		}
	})
	if err != nil {
		return nil, err
	}
	maps.DeleteFunc(nodes, func(_ string, n *Node) bool { return namespace != "" && len(n.Declared) == 0 })
	return slices.SortedFunc(maps.Values(nodes), func(a, b *Node) int { return cmp.Compare(a.Name, b.Name) }), nil
}

func (c *Client) declared(pod *corev1.Pod) []Declared {
	// Kubelet does not publish a volume that no container mounts.
	mounted := map[string]bool{}
	for _, container := range slices.Concat(pod.Spec.InitContainers, pod.Spec.Containers) {
		for _, mount := range container.VolumeMounts {
			mounted[mount.Name] = true
		}
	}
	started := pod.Status.Phase == corev1.PodRunning ||
		slices.ContainsFunc(pod.Status.InitContainerStatuses, func(s corev1.ContainerStatus) bool { return s.ContainerID != "" })

	var declared []Declared
	for _, volume := range pod.Spec.Volumes {
		if volume.CSI == nil || volume.CSI.Driver != c.opts.DriverName || !mounted[volume.Name] {
			continue
		}
		d := Declared{Namespace: pod.Namespace, Pod: pod.Name, PodUID: string(pod.UID), Name: volume.Name, Started: started}
		if ref := volume.CSI.NodePublishSecretRef; ref != nil {
			d.NodePublishSecret = ref.Name
		}
		declared = append(declared, d)
	}
	return declared
}

// Unreported lists the declared volumes that the report lacks.
func (n *Node) Unreported() []Declared {
	reported := map[[2]string]bool{}
	for _, v := range n.Report.Volumes {
		reported[[2]string{v.PodUID, v.Name}] = true
	}
	return slices.DeleteFunc(slices.Clone(n.Declared), func(d Declared) bool { return reported[[2]string{d.PodUID, d.Name}] })
}

// Gaps says why the report may not show every volume that is mounted on the node.
func (n *Node) Gaps() []string {
	if n.Err != nil {
		return []string{n.Err.Error()}
	}
	var gaps []string
	if n.Report.Untracked > 0 {
		gaps = append(gaps, fmt.Sprintf("%d mounted volumes are untracked until kubelet next syncs their pods", n.Report.Untracked))
	}
	for _, d := range n.Unreported() {
		if d.Started {
			gaps = append(gaps, fmt.Sprintf("the driver does not know volume %q of the running pod %s/%s", d.Name, d.Namespace, d.Pod))
		}
	}
	return gaps
}
