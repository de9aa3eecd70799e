//go:build linux

package reload

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/keymount/keymount/pkg/content/reload"
	"github.com/keymount/keymount/pkg/content/spec"
)

func TestAContainerThatIsNotRunningIsOwedAReloadOnlyInDoubt(t *testing.T) {
	t.Parallel()
	ended := func(code int32, sinceChange time.Duration) corev1.ContainerState {
		return corev1.ContainerState{Terminated: &corev1.ContainerStateTerminated{ExitCode: code, FinishedAt: metav1.NewTime(time.Now().Add(sinceChange))}}
	}
	for name, c := range map[string]struct {
		policy        corev1.RestartPolicy
		init, sidecar bool
		state, last   corev1.ContainerState
		owed          bool
	}{
		"not started":                 {owed: true},
		"crashed before the change":   {last: ended(1, -time.Hour), owed: true},
		"crashed after the change":    {last: ended(1, time.Hour)},
		"will be restarted":           {policy: corev1.RestartPolicyOnFailure, state: ended(1, -time.Hour), owed: true},
		"succeeded":                   {policy: corev1.RestartPolicyOnFailure, state: ended(0, -time.Hour)},
		"never restarted":             {policy: corev1.RestartPolicyNever, state: ended(1, -time.Hour)},
		"an init container that ran":  {init: true, state: ended(0, -time.Hour)},
		"a sidecar between two lives": {policy: corev1.RestartPolicyNever, init: true, sidecar: true, state: ended(0, -time.Hour), owed: true},
	} {
		containers := []corev1.Container{{Name: "app", VolumeMounts: []corev1.VolumeMount{{Name: "a"}}}, {Name: "bystander"}}
		if c.sidecar {
			containers[0].RestartPolicy = new(corev1.ContainerRestartPolicyAlways)
		}
		statuses := []corev1.ContainerStatus{{Name: "app", State: c.state, LastTerminationState: c.last}}
		pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Annotations: map[string]string{spec.ReloadAnnotation: post}}}
		if pod.Spec.RestartPolicy = c.policy; c.init {
			pod.Spec.InitContainers, pod.Status.InitContainerStatuses = containers, statuses
		} else {
			pod.Spec.Containers, pod.Status.ContainerStatuses = containers, statuses
		}
		told, err := Couriers(nil)(nil).Deliver(t.Context(), Job{Rule: reload.Rule{Volumes: []string{"a"}}, Pod: keep(pod), InPlaceAt: uptime()})
		assert.False(t, told, name)
		assert.Equal(t, c.owed, err != nil, name)
	}
}
