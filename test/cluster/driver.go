package cluster

import (
	"context"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// Where InstallDriver puts the driver.
const (
	DriverName      = "csi.keymount.dev"
	DriverNamespace = "keymount-system"
	DriverSelector  = "app.kubernetes.io/name=keymount"
	Release         = "keymount"
)

// InstallDriver installs or upgrades the chart, with extra arguments for helm,
// and waits for the driver. The chart's default image must be loaded.
func (c *Cluster) InstallDriver(ctx context.Context, args ...string) error {
	install := []string{"upgrade", "--install", Release, c.Path("deploy/chart"), "--namespace", DriverNamespace, "--create-namespace"}
	if _, err := c.Helm(ctx, append(install, args...)...); err != nil {
		return err
	}
	if _, err := c.Kubectl(ctx, "rollout", "status", "--namespace", DriverNamespace, "--timeout", Patience.String(), "daemonset/"+Release); err != nil {
		return err
	}
	_, err := c.DriverPod(ctx)
	return err
}

// DriverPod waits until the driver's pod is ready and registered with kubelet.
func (c *Cluster) DriverPod(ctx context.Context) (*corev1.Pod, error) {
	var pod *corev1.Pod
	err := Until(ctx, func() error {
		pods, err := c.CoreV1().Pods(DriverNamespace).List(ctx, metav1.ListOptions{LabelSelector: DriverSelector})
		if err != nil {
			return err
		}
		if len(pods.Items) != 1 || !Ready(&pods.Items[0]) {
			return fmt.Errorf("want one driver pod that is ready, among %d", len(pods.Items))
		}
		pod = &pods.Items[0]
		node, err := c.StorageV1().CSINodes().Get(ctx, NodeName, metav1.GetOptions{})
		if err == nil && !slices.ContainsFunc(node.Spec.Drivers, func(d storagev1.CSINodeDriver) bool { return d.Name == DriverName }) {
			return fmt.Errorf("%s is not registered with kubelet", DriverName)
		}
		return err
	})
	return pod, err
}

// RestartDriver deletes the driver's pod and waits for its successor.
func (c *Cluster) RestartDriver(ctx context.Context) error {
	err := c.CoreV1().Pods(DriverNamespace).DeleteCollection(ctx, metav1.DeleteOptions{}, metav1.ListOptions{LabelSelector: DriverSelector})
	if err == nil {
		_, err = c.DriverPod(ctx)
	}
	return err
}

// DriverMetrics returns the driver's metrics in Prometheus's text format.
func (c *Cluster) DriverMetrics(ctx context.Context) (string, error) {
	pod, err := c.DriverPod(ctx)
	if err != nil {
		return "", err
	}
	text, err := c.CoreV1().Pods(DriverNamespace).ProxyGet("http", pod.Name, "9808", "metrics", nil).DoRaw(ctx)
	return string(text), err
}
