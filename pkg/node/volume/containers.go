//go:build linux

package volume

import (
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/keymount/keymount/pkg/node/subpath"
)

// trackContainers starts following the containers that use the volume's mount.
func (v *volume) trackContainers() {
	f := &v.files
	config := subpath.Config{
		Finder: v.m.Containers, PodUID: string(v.podRef.UID), Volume: v.name, SubPaths: v.record.SubPaths,
		Device: f.mount.Device(), WithRoot: f.mount.With, Location: f.dir.Location,
		Pod:    func() *corev1.Pod { return nil },
		Notify: func() { v.notify(time.Time{}) },
		BeforeChange: func() {
			if f.beforeChange != nil {
				f.beforeChange()
			}
		},
	}
	if isKubeletTarget(v.target) {
		config.PodDir = v.target[:strings.LastIndex(v.target, "/volumes/kubernetes.io~csi/")]
	}
	if !v.spec.Frozen {
		pod := v.m.Pods.Follow(v.podRef,
			func(pod *corev1.Pod) *corev1.Pod { return subpath.Keep(pod, v.name) },
			func(time.Time) { v.notify(time.Time{}) })
		config.Pod = func() *corev1.Pod { return pod.State().Pod }
		v.cleanups = append(v.cleanups, pod.Close)
	}
	f.containers = subpath.New(config)
	v.cleanups = append(v.cleanups, f.containers.Close)
}
