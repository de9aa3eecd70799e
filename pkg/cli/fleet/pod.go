package fleet

import (
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/keymount/keymount/pkg/content/render"
	"github.com/keymount/keymount/pkg/content/spec"
)

// Pod is what status and wait keep of a pod.
type Pod struct {
	Namespace, Name, UID, Node string
	Version                    string
	// Created is by the API server's clock.
	Created time.Time
	// Started says that a container has started, so the volumes must be mounted.
	Started     bool
	Terminating bool
	Controller  *metav1.OwnerReference
	// Volumes are the Keymount volumes that kubelet publishes.
	Volumes []Volume
	Copies  []Copy
}

// Volume is a Keymount volume in a pod's spec.
type Volume struct {
	Name string
	// NodePublishSecret is the name in nodePublishSecretRef, if any.
	NodePublishSecret string
}

// NewPod takes from a pod what concerns the driver of that name.
func NewPod(pod *corev1.Pod, driver string) *Pod {
	p := &Pod{
		Namespace: pod.Namespace, Name: pod.Name, UID: string(pod.UID), Node: pod.Spec.NodeName, Version: pod.ResourceVersion,
		Created: pod.CreationTimestamp.Time, Terminating: pod.DeletionTimestamp != nil, Controller: metav1.GetControllerOf(pod),
		Started: pod.Status.Phase == corev1.PodRunning ||
			slices.ContainsFunc(pod.Status.InitContainerStatuses, func(s corev1.ContainerStatus) bool { return s.ContainerID != "" }),
	}
	// Kubelet sets up no volume that no container mounts, such as a companion.
	mounted := map[string]bool{}
	for _, c := range containersOf(pod) {
		for _, mount := range c.VolumeMounts {
			mounted[mount.Name] = true
		}
		p.Copies = append(p.Copies, c.envCopies(pod)...)
	}
	for _, volume := range pod.Spec.Volumes {
		switch csi := volume.CSI; {
		case !mounted[volume.Name]:
		case csi == nil:
			p.Copies = append(p.Copies, volumeCopies(pod, &volume)...)
		case csi.Driver == driver && csi.NodePublishSecretRef != nil:
			p.Volumes = append(p.Volumes, Volume{volume.Name, csi.NodePublishSecretRef.Name})
		case csi.Driver == driver:
			p.Volumes = append(p.Volumes, Volume{Name: volume.Name})
		}
	}
	return p
}

// mayRead is false if it is certain that no Keymount volume reads any of the objects.
func (p *Pod) mayRead(pod *corev1.Pod, objects []spec.Ref) bool {
	named := func(ref spec.Ref) bool { return slices.Contains(objects, ref) }
	return slices.ContainsFunc(p.Volumes, func(v Volume) bool {
		refs, err := refsOf(pod, v.Name)
		return err != nil || slices.ContainsFunc(refs, named) || named(spec.Ref{Kind: spec.Secret, Namespace: p.Namespace, Name: v.NodePublishSecret})
	})
}

// refsOf returns the objects that the driver reads for a Keymount volume.
func refsOf(pod *corev1.Pod, name string) ([]spec.Ref, error) {
	volume := pod.Spec.Volumes[slices.IndexFunc(pod.Spec.Volumes, func(v corev1.Volume) bool { return v.Name == name })]
	parsed, err := spec.Parse(volume.CSI.VolumeAttributes)
	if err != nil {
		return nil, err
	}
	binding, err := render.Bind(parsed, pod, name, spec.Parse)
	if err != nil {
		return nil, err
	}
	plan, err := render.NewPlan(parsed, binding)
	if err != nil {
		return nil, err
	}
	return plan.Refs(), nil
}
