package rotation_test

import (
	"cmp"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/keymount/keymount/pkg/cli/fleet"
	"github.com/keymount/keymount/pkg/cli/rotation"
	"github.com/keymount/keymount/pkg/content/spec"
)

// life is the story of a pod that has the Secret by envFrom, in true time since the change.
type life struct {
	created time.Duration
	// crashed is when its container last ended, unless that is zero.
	crashed time.Duration
	// The node's clock was ahead by skew at first, and by skew+step at the crash.
	skew, step time.Duration
	version    string
}

func (l life) pod() *corev1.Pod {
	at := func(d time.Duration) metav1.Time { return metav1.NewTime(written.Add(d).Truncate(time.Second)) }
	state := corev1.ContainerStatus{Name: "app", ContainerID: "first"}
	started, skew := l.created, l.skew
	if l.crashed != 0 {
		started, skew, state.ContainerID = l.crashed, l.skew+l.step, "second"
		state.LastTerminationState.Terminated = &corev1.ContainerStateTerminated{FinishedAt: at(started + skew)}
	}
	state.State.Running = &corev1.ContainerStateRunning{StartedAt: at(started + skew + time.Second)}
	return &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{
			Namespace: "ns", Name: "p", UID: "uid", ResourceVersion: cmp.Or(l.version, "200"), CreationTimestamp: at(l.created),
			ManagedFields: []metav1.ManagedFieldsEntry{{Subresource: "status", Time: new(at(started + time.Second))}},
		},
		Spec: corev1.PodSpec{Containers: []corev1.Container{{
			Name: "app", EnvFrom: []corev1.EnvFromSource{{SecretRef: &corev1.SecretEnvSource{LocalObjectReference: corev1.LocalObjectReference{Name: "db"}}}},
		}}},
		Status: corev1.PodStatus{StartTime: new(at(l.created + l.skew)), ContainerStatuses: []corev1.ContainerStatus{state}},
	}
}

func judged(t *testing.T, s *script, pod *corev1.Pod) string {
	t.Helper()
	s.pods = []*fleet.Pod{fleet.NewPod(pod, spec.DriverName)}
	return summarize(wait(t, s, rotation.Options{}))
}

func TestBeforeItChanged(t *testing.T) {
	const hour, minute = time.Hour, time.Minute
	absent := map[string]*fleet.Pod{}
	was := func(l life) map[string]*fleet.Pod {
		return map[string]*fleet.Pod{"uid": fleet.NewPod(l.pod(), spec.DriverName)}
	}
	for name, c := range map[string]struct {
		life
		script
		want string
	}{
		"long before":                         {life{created: -hour}, script{}, "restart"},
		"long after":                          {life{created: minute}, script{}, "current"},
		"same second, by timestamps":          {life{}, script{}, "restart"},
		"within the API servers' skew":        {life{created: 3 * time.Second}, script{}, "restart"},
		"same second, made after the write":   {life{}, script{then: absent}, "current"},
		"same second, made before the write":  {life{}, script{then: was(life{})}, "restart"},
		"history that timestamps contradict":  {life{created: -hour}, script{then: absent}, "restart"},
		"a write that left no time":           {life{created: minute}, script{then: was(life{created: minute})}, "restart"},
		"the same, and a crash before it":     {life{created: minute, crashed: hour}, script{then: was(life{created: minute})}, "restart"},
		"the same, with the history gone":     {life{created: minute, version: "99"}, script{}, "restart"},
		"no write left a time":                {life{created: minute}, script{undated: true}, "restart"},
		"the same, with history":              {life{created: minute}, script{undated: true, then: absent}, "current"},
		"restarted since":                     {life{created: -hour, crashed: minute}, script{then: was(life{created: -hour})}, "current"},
		"restarted since, node ahead":         {life{created: -hour, crashed: minute, skew: hour}, script{}, "current"},
		"restarted before, node ahead":        {life{created: -hour, crashed: -minute, skew: hour}, script{}, "restart"},
		"restarted before, clock set right":   {life{created: -hour, crashed: -minute, skew: -hour, step: hour}, script{}, "restart"},
		"restarted before, clock set forward": {life{created: -hour, crashed: -minute, step: hour}, script{}, "restart"},
		"started before, node ahead":          {life{created: -minute, skew: hour}, script{}, "restart"},
		"started after, node behind":          {life{created: minute, skew: -hour}, script{}, "current"},
	} {
		assert.Equal(t, c.want, judged(t, &c.script, c.pod()), name)
	}
}

func TestWaysOfTakingAnObject(t *testing.T) {
	name := corev1.LocalObjectReference{Name: "db"}
	byEnv := corev1.Container{Name: "other", Env: []corev1.EnvVar{{}, {ValueFrom: &corev1.EnvVarSource{SecretKeyRef: &corev1.SecretKeySelector{LocalObjectReference: name}}}}}
	byVolume := func(mounted string, source corev1.VolumeSource) func(*corev1.Pod) {
		return func(p *corev1.Pod) {
			p.Spec.Volumes = []corev1.Volume{{Name: "v", VolumeSource: source}}
			p.Spec.Containers[0].VolumeMounts = []corev1.VolumeMount{{Name: mounted}}
		}
	}
	inState := func(state corev1.ContainerState) func(*corev1.Pod) {
		return func(p *corev1.Pod) {
			p.Spec.InitContainers = []corev1.Container{byEnv}
			p.Status.InitContainerStatuses = []corev1.ContainerStatus{{Name: "other", State: state}}
		}
	}
	secret := corev1.VolumeSource{Secret: &corev1.SecretVolumeSource{SecretName: "db"}}
	projection := corev1.VolumeProjection{Secret: &corev1.SecretProjection{LocalObjectReference: name}}
	for name, c := range map[string]struct {
		change func(*corev1.Pod)
		want   string
	}{
		"env":                     {func(p *corev1.Pod) { p.Spec.Containers[0] = byEnv }, "restart"},
		"finished init container": {inState(corev1.ContainerState{Terminated: &corev1.ContainerStateTerminated{}}), "restart"},
		"container being created": {inState(corev1.ContainerState{Waiting: &corev1.ContainerStateWaiting{Reason: "PodInitializing"}}), "restart"},
		"container with no image": {inState(corev1.ContainerState{Waiting: &corev1.ContainerStateWaiting{Reason: "ImagePullBackOff"}}), "unused"},
		"ephemeral container": {func(p *corev1.Pod) {
			p.Spec.EphemeralContainers = []corev1.EphemeralContainer{{EphemeralContainerCommon: corev1.EphemeralContainerCommon(byEnv)}}
		}, "restart"},
		"secret volume":           {byVolume("v", secret), "restart"},
		"projected, twice":        {byVolume("v", corev1.VolumeSource{Projected: &corev1.ProjectedVolumeSource{Sources: []corev1.VolumeProjection{projection, projection}}}), "restart"},
		"companion":               {byVolume("other", secret), "unused"},
		"ConfigMap of that name":  {byVolume("v", corev1.VolumeSource{ConfigMap: &corev1.ConfigMapVolumeSource{LocalObjectReference: name}}), "unused"},
		"another namespace's own": {func(p *corev1.Pod) { p.Namespace, p.Spec.Containers[0] = "other", byEnv }, "unused"},
	} {
		pod := life{created: -time.Hour}.pod()
		pod.Spec.Containers[0].EnvFrom = nil
		c.change(pod)
		s := &script{}
		assert.Equal(t, c.want, judged(t, s, pod), name)
		assert.Equal(t, "unused", summarize(wait(t, s, rotation.Options{FilesOnly: true})), name)
	}
}
