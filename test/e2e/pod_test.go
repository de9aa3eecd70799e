//go:build e2e

package e2e

import (
	"fmt"
	"os"
	"path"
	"strings"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/keymount/keymount/test/cluster"
)

// probeImage has busybox, the probe and ssh-keygen, and idles.
const probeImage = "localhost/probe:1"

// option changes a pod before it is created.
type option func(*corev1.Pod)

// volume adds a Keymount volume, mounted at /name.
func volume(name string, attributes data) option {
	return anyVolume(name, corev1.VolumeSource{CSI: &corev1.CSIVolumeSource{Driver: cluster.DriverName, ReadOnly: new(true), VolumeAttributes: attributes}})
}

// anyVolume adds a volume of any kind, mounted at /name.
func anyVolume(name string, source corev1.VolumeSource) option {
	return func(p *corev1.Pod) {
		p.Spec.Volumes = append(p.Spec.Volumes, corev1.Volume{Name: name, VolumeSource: source})
		mount(name, "", "/"+name)(p)
	}
}

// mount mounts a volume once more, or only its subPath.
func mount(name, subPath, at string) option {
	return func(p *corev1.Pod) {
		container := &p.Spec.Containers[0]
		container.VolumeMounts = append(container.VolumeMounts, corev1.VolumeMount{Name: name, SubPath: subPath, MountPath: at})
	}
}

// nonRoot runs the pod with the user, group and fsGroup 1000.
func nonRoot(p *corev1.Pod) {
	id := new(int64(1000))
	p.Spec.SecurityContext = &corev1.PodSecurityContext{RunAsUser: id, RunAsGroup: id, FSGroup: id}
}

// restricted makes the pod meet Pod Security's strictest level.
func restricted(p *corev1.Pod) {
	nonRoot(p)
	p.Spec.Containers[0].SecurityContext = &corev1.SecurityContext{
		RunAsNonRoot: new(true), AllowPrivilegeEscalation: new(false),
		Capabilities:   &corev1.Capabilities{Drop: []corev1.Capability{"ALL"}},
		SeccompProfile: &corev1.SeccompProfile{Type: corev1.SeccompProfileTypeRuntimeDefault},
	}
}

// pod is a pod of a scene.
type pod struct {
	*scene
	name string
	uid  types.UID
}

// create creates a pod and does not wait for it.
func (s *scene) create(name string, options ...option) *pod {
	s.Helper()
	spec := &corev1.Pod{ObjectMeta: named(name), Spec: corev1.PodSpec{
		ServiceAccountName:            account,
		TerminationGracePeriodSeconds: new(int64(1)),
		Containers:                    []corev1.Container{{Name: "app", Image: probeImage}},
	}}
	for _, apply := range options {
		apply(spec)
	}
	created, err := admin.CoreV1().Pods(s.namespace).Create(s.Context(), spec, metav1.CreateOptions{})
	require.NoError(s, err)
	return &pod{s, name, created.UID}
}

// start creates a pod and waits until it is ready.
func (s *scene) start(name string, options ...option) *pod {
	s.Helper()
	s.create(name, options...)
	return s.ready(name)
}

// ready waits for a pod, however it is created.
func (s *scene) ready(name string) *pod {
	s.Helper()
	found, err := admin.WaitReady(s.Context(), s.namespace, name)
	require.NoError(s, err)
	return &pod{s, name, found.UID}
}

// remove deletes the pod and waits until it is gone.
func (p *pod) remove() {
	p.Helper()
	require.NoError(p, admin.CoreV1().Pods(p.namespace).Delete(p.Context(), p.name, metav1.DeleteOptions{}))
	require.NoError(p, admin.WaitGone(p.Context(), p.namespace, p.name))
}

// sync makes kubelet sync the pod now instead of in a minute. That refreshes
// built-in volumes and republishes CSI ones.
func (p *pod) sync() {
	p.Helper()
	patch := fmt.Appendf(nil, `{"metadata": {"annotations": {"synced": "%d"}}}`, time.Now().UnixNano())
	_, err := admin.CoreV1().Pods(p.namespace).Patch(p.Context(), p.name, types.MergePatchType, patch, metav1.PatchOptions{})
	require.NoError(p, err)
}

// restartContainer ends the pod's container and waits for the next.
func (p *pod) restartContainer() {
	p.Helper()
	// The exec may die with the container; the wait shows whether it worked.
	_, _ = admin.Exec(p.Context(), p.namespace, p.name, "kill", "1")
	p.until(func() error {
		found, err := admin.WaitReady(p.Context(), p.namespace, p.name)
		if err == nil && found.Status.ContainerStatuses[0].RestartCount == 0 {
			return fmt.Errorf("%s has not restarted", p.name)
		}
		return err
	})
}

// event waits for an Event on the pod whose message has every fragment, and returns the message.
func (p *pod) event(reason string, fragments ...string) (message string) {
	p.Helper()
	selector := fmt.Sprintf("involvedObject.uid=%s,reason=%s", p.uid, reason)
	p.until(func() error {
		events, err := admin.CoreV1().Events(p.namespace).List(p.Context(), metav1.ListOptions{FieldSelector: selector})
		if err != nil {
			return err
		}
	search:
		for _, event := range events.Items {
			for _, fragment := range fragments {
				if !strings.Contains(event.Message, fragment) {
					continue search
				}
			}
			message = event.Message
			return nil
		}
		return fmt.Errorf("%s has no %s Event with %q", p.name, reason, fragments)
	})
	return message
}

// refused waits until a mount fails with the fragments, and checks that nothing stays mounted.
func (p *pod) refused(fragments ...string) string {
	p.Helper()
	message := p.event("FailedMount", fragments...)
	require.Empty(p, p.mounts())
	return message
}

// mounts lists the node's mounts that belong to the pod.
func (p *pod) mounts() (lines []string) {
	p.Helper()
	table, err := os.ReadFile("/proc/self/mounts")
	require.NoError(p, err)
	for line := range strings.Lines(string(table)) {
		if strings.Contains(line, " "+p.dir()+"/") {
			lines = append(lines, line)
		}
	}
	return lines
}

// dir is kubelet's directory for the pod.
func (p *pod) dir() string {
	return path.Join(cluster.KubeletDir, "pods", string(p.uid))
}

// onNode is where the node sees a file of a Keymount volume.
func (p *pod) onNode(volume, file string) string {
	return path.Join(p.dir(), "volumes/kubernetes.io~csi", volume, "mount", file)
}
