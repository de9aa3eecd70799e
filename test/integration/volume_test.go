package integration

import (
	"context"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
	"google.golang.org/grpc/codes"
	grpcstatus "google.golang.org/grpc/status"
	corev1 "k8s.io/api/core/v1"

	"github.com/keymount/keymount/pkg/fault"
	"github.com/keymount/keymount/pkg/status"
	"github.com/keymount/keymount/test/fakeapi"
	"github.com/keymount/keymount/test/harness"
)

// volume is a pod's volume. Its methods fail the node's test.
type volume struct {
	*harness.Volume
	n   *node
	dir string
}

type podOption func(*corev1.Pod)

func as(account string) podOption {
	return func(pod *corev1.Pod) { pod.Spec.ServiceAccountName = account }
}

func withFSGroup(group int) podOption {
	return func(pod *corev1.Pod) {
		pod.Spec.SecurityContext = &corev1.PodSecurityContext{FSGroup: new(int64(group))}
	}
}

func withMount(mount corev1.VolumeMount) podOption {
	return func(pod *corev1.Pod) {
		pod.Spec.Containers[0].VolumeMounts = append(pod.Spec.Containers[0].VolumeMounts, mount)
	}
}

func withSubPath(path string) podOption {
	return withMount(corev1.VolumeMount{Name: harness.VolumeName, MountPath: "/etc/" + path, SubPath: path})
}

func withNestedMount(path string) podOption {
	return withMount(corev1.VolumeMount{Name: "other", MountPath: harness.MountPath + "/" + path})
}

func withLabel(name, value string) podOption {
	return func(pod *corev1.Pod) { pod.Labels = map[string]string{name: value} }
}

func withNodePublishSecret(pod *corev1.Pod) {
	pod.Spec.Volumes[0].CSI.NodePublishSecretRef = &corev1.LocalObjectReference{Name: "delivered"}
}

// pod schedules a pod, named as for named, and returns its unpublished volume.
func (n *node) pod(name string, attrs attributes, options ...podOption) *volume {
	pod := harness.NewPod(named(name).Name, attrs)
	pod.Namespace = named(name).Namespace
	for _, option := range options {
		option(pod)
	}
	v := n.Schedule(pod, harness.VolumeName)
	return &volume{v, n, n.Kubelet.Target(v)}
}

// running creates the Secret "db" with v1 and returns a published volume of it.
func (n *node) running(attrs attributes, options ...podOption) *volume {
	n.t.Helper()
	n.secret("db", password(v1))
	return n.pod("app", attrs, options...).publish()
}

func (v *volume) path(name string) string { return filepath.Join(v.dir, name) }

func (v *volume) edit(option podOption) {
	option(v.Pod)
	v.n.API.Apply(v.Pod)
}

func (v *volume) tryPublish() error {
	ctx, cancel := context.WithTimeout(v.n.t.Context(), harness.Patience)
	defer cancel()
	return v.n.Kubelet.Publish(ctx, v.Volume)
}

// publishAsync starts a publish. The function that it returns waits for the result.
func (v *volume) publishAsync() (wait func() error) {
	result := make(chan error, 1)
	go func() { result <- v.tryPublish() }()
	return func() error { return <-result }
}

func (v *volume) publish() *volume {
	v.n.t.Helper()
	require.NoError(v.n.t, v.tryPublish())
	return v
}

// refused expects a first publish to fail, say all the phrases and leave nothing behind.
func (v *volume) refused(phrases ...string) codes.Code {
	v.n.t.Helper()
	err := v.tryPublish()
	require.Error(v.n.t, err)
	for _, phrase := range phrases {
		require.Contains(v.n.t, grpcstatus.Convert(err).Message(), phrase)
	}
	require.NoDirExists(v.n.t, v.dir)
	return grpcstatus.Code(err)
}

func (v *volume) tryUnpublish() error {
	ctx, cancel := context.WithTimeout(v.n.t.Context(), harness.Patience)
	defer cancel()
	for {
		// While a parallel test forks, its child holds this one's descriptors.
		err := v.n.Kubelet.Unpublish(ctx, v.Volume)
		if err == nil || !strings.Contains(err.Error(), unix.EBUSY.Error()) {
			return err
		}
		time.Sleep(10 * time.Millisecond)
	}
}

func (v *volume) unpublish() {
	v.n.t.Helper()
	require.NoError(v.n.t, v.tryUnpublish())
}

// remove is the deletion of the pod.
func (v *volume) remove() {
	v.n.t.Helper()
	v.unpublish()
	v.n.API.Delete(fakeapi.Pods, v.Pod.Namespace, v.Pod.Name)
}

func read(t require.TestingT, dir string) files {
	got, err := harness.ReadFiles(dir)
	require.NoError(t, err)
	return got
}

func (v *volume) holds(want files) *volume {
	v.n.t.Helper()
	require.Equal(v.n.t, want, read(v.n.t, v.dir))
	return v
}

// keeps checks that the files stay as they are for a while.
func (v *volume) keeps(want files) {
	v.n.t.Helper()
	time.Sleep(quietPeriod)
	v.holds(want)
}

// reaches waits until the volume holds the files and nothing that is left over.
func (v *volume) reaches(want files) {
	v.n.t.Helper()
	v.n.eventually(func(c *assert.CollectT) {
		assert.Empty(c, v.leftovers(c))
		assert.Equal(c, want, read(c, v.dir))
	})
}

// generation is what ..data points to, if it exists.
func (v *volume) generation() string {
	name, _ := os.Readlink(v.path("..data"))
	return name
}

// leftovers lists the hidden entries that a volume at rest has no use for.
func (v *volume) leftovers(t require.TestingT) (names []string) {
	entries, err := os.ReadDir(v.dir)
	require.NoError(t, err)
	generation := v.generation()
	for _, entry := range entries {
		name := entry.Name()
		if strings.HasPrefix(name, "..") && (generation == "" || !slices.Contains([]string{"..data", "..live", generation}, name)) {
			names = append(names, name)
		}
	}
	return names
}

// readLive reads a file of a volume that may be changing. It tries again only
// if the generation went away under a reader that was slow to get the CPU.
func (v *volume) readLive(name string) (string, error) {
	for {
		before := v.generation()
		data, err := os.ReadFile(v.path(name))
		if !os.IsNotExist(err) || v.generation() == before {
			return string(data), err
		}
	}
}

func stat(info fs.FileInfo) *syscall.Stat_t { return info.Sys().(*syscall.Stat_t) }

func (v *volume) stat(name string) *syscall.Stat_t {
	v.n.t.Helper()
	info, err := os.Stat(v.path(name))
	require.NoError(v.n.t, err)
	return stat(info)
}

func (v *volume) status(t require.TestingT) status.Volume {
	volumes := v.n.report(t).Volumes
	at := slices.IndexFunc(volumes, func(s status.Volume) bool { return s.PodUID == string(v.Pod.UID) })
	require.NotEqual(t, -1, at, "the status does not list pod %s", v.Pod.Name)
	return volumes[at]
}

// awaitVersion waits until the driver says that the files reflect that version of a source.
func (v *volume) awaitVersion(version string) {
	v.n.t.Helper()
	v.n.eventually(func(c *assert.CollectT) { assert.True(c, hasVersion(v.status(c), version), "version %s", version) })
}

func hasVersion(s status.Volume, version string) bool {
	return slices.ContainsFunc(s.Sources, func(source status.Source) bool { return source.Version == version })
}

func (v *volume) awaitStale(reason fault.Reason) {
	v.n.t.Helper()
	v.n.eventually(func(c *assert.CollectT) {
		s := v.status(c)
		assert.Equal(c, status.Stale, s.State)
		assert.Equal(c, string(reason), s.Reason, s.Message)
		assert.Positive(c, v.n.metric(c, "keymount_stale_volumes", string(reason)))
	})
}

func (v *volume) awaitFresh() {
	v.n.t.Helper()
	v.n.eventually(func(c *assert.CollectT) {
		s := v.status(c)
		assert.Equal(c, status.Fresh, s.State, s.Message)
	})
}

// awaitEvent waits for an Event on the pod that says all the phrases.
func (v *volume) awaitEvent(eventType, reason string, phrases ...string) {
	v.n.t.Helper()
	v.n.eventually(func(c *assert.CollectT) {
		events := v.n.API.Events()
		assert.True(c, slices.ContainsFunc(events, func(e *corev1.Event) bool {
			return e.InvolvedObject.UID == v.Pod.UID && e.Type == eventType && e.Reason == reason &&
				!slices.ContainsFunc(phrases, func(phrase string) bool { return !strings.Contains(e.Message, phrase) })
		}), "no %s %s Event with %q among %v", eventType, reason, phrases, events)
	})
}

// catchesUp is reaches, and logs how long that took after the event.
func (v *volume) catchesUp(want files, event string, at time.Time) {
	v.n.t.Helper()
	v.reaches(want)
	v.n.t.Logf("caught up %v after %s", time.Since(at).Round(time.Millisecond), event)
}
