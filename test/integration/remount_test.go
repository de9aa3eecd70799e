package integration

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/moby/sys/mountinfo"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
	corev1 "k8s.io/api/core/v1"

	"github.com/keymount/keymount/pkg/fault"
	"github.com/keymount/keymount/pkg/status"
	"github.com/keymount/keymount/test/e2e/observe"
	"github.com/keymount/keymount/test/harness"
	"github.com/keymount/keymount/test/oldkernel"
)

// inEtc is where withSubPath("password") mounts the file.
const inEtc = "/etc/password"

// onBothKernels gives a test a node, and the function that starts its driver.
func onBothKernels(t *testing.T, test func(n *node, start func())) {
	t.Helper()
	t.Parallel()
	for _, kernel := range []string{"current", "old"} {
		t.Run(kernel, func(t *testing.T) {
			n := newStoppedNode(t)
			start := n.start
			if kernel == "old" {
				start = n.startOnOldKernel
			}
			test(n, start)
		})
	}
}

func (n *node) startOnOldKernel() {
	n.t.Helper()
	started := make(chan error)
	go func() {
		started <- errors.Join(oldkernel.Imitate(), n.Start())
		select {} // Every driver that this thread has started would die with it.
	}()
	require.NoError(n.t, <-started)
	state, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", n.Driver.PID()))
	require.NoError(n.t, err)
	require.Contains(n.t, string(state), "Seccomp:\t2")
}

func withContainer(name string, mounts ...corev1.VolumeMount) podOption {
	return func(pod *corev1.Pod) {
		pod.Spec.Containers = append(pod.Spec.Containers, corev1.Container{Name: name, VolumeMounts: mounts})
	}
}

func passwordInEtc() corev1.VolumeMount {
	return corev1.VolumeMount{Name: harness.VolumeName, MountPath: inEtc, SubPath: "password"}
}

// mounts lists the container's mounts at a path.
func (c *container) mounts(t require.TestingT, path string) []*mountinfo.Info {
	table, err := os.Open(fmt.Sprintf("/proc/%d/mountinfo", c.Cmd.Process.Pid))
	require.NoError(t, err)
	defer table.Close()
	mounts, err := mountinfo.GetMountsFromReader(table, func(m *mountinfo.Info) (skip, stop bool) { return m.Mountpoint != path, false })
	require.NoError(t, err)
	return mounts
}

// rests waits until the container has the value in one read-only mount.
func (c *container) rests(path, want string) {
	c.n.t.Helper()
	c.n.eventually(func(t *assert.CollectT) {
		assert.Equal(t, want, c.read(t, path))
		if mounts := c.mounts(t, path); assert.Len(t, mounts, 1) {
			assert.Contains(t, strings.Split(mounts[0].Options, ","), "ro")
		}
	})
}

func (c *container) do(work func() error) {
	c.n.t.Helper()
	require.NoError(c.n.t, c.Do(work))
}

// awaitOnlyLag waits until the volume's only lag is this one.
func (v *volume) awaitOnlyLag(reason status.LagReason, container, phrase string) {
	v.n.t.Helper()
	v.n.eventually(func(c *assert.CollectT) {
		lags := v.status(c).Lags
		require.Len(c, lags, 1)
		assert.Equal(c, reason, lags[0].Reason)
		assert.Equal(c, container, lags[0].Container)
		assert.Contains(c, lags[0].Message, phrase)
	})
}

// awaitEverywhere waits until the driver says that every container has a version.
func (v *volume) awaitEverywhere(version string) {
	v.n.t.Helper()
	v.n.eventually(func(c *assert.CollectT) {
		s := v.status(c)
		assert.True(c, hasVersion(s, version), "version %s", version)
		assert.Equal(c, status.Fresh, s.State, s.Message)
		assert.Empty(c, s.Lags)
	})
}

func (v *volume) pagesUsed(t require.TestingT) int {
	var st unix.Statfs_t
	require.NoError(t, unix.Statfs(v.dir, &st))
	return int(st.Blocks - st.Bfree)
}

func TestSubPathFileIsReplacedUnderNoReader(t *testing.T) {
	onBothKernels(t, func(n *node, start func()) {
		start()
		for _, layout := range layouts() {
			n.secret("db", password(observe.Value(0)))
			v := n.pod(layout, fromDB("layout", layout), withSubPath("password")).publish()
			c := v.run("app")
			root := c.mounts(n.t, "/")
			held, err := os.Open(c.Path(inEtc))
			require.NoError(n.t, err)

			stop, readings := make(chan struct{}), make(chan map[string]*observe.Reading)
			go func() { readings <- observe.Hammer(stop, c.Path(inEtc), 0) }()
			const updates = 20
			for i := 1; i <= updates; i++ {
				v.awaitEverywhere(n.secret("db", password(observe.Value(i))))
				require.Equal(n.t, observe.Value(i), c.read(n.t, inEtc))
			}
			close(stop)
			for way, reading := range <-readings {
				assert.Empty(n.t, reading.Faults, way)
			}

			old, err := io.ReadAll(held)
			require.NoError(n.t, errors.Join(err, held.Close()))
			require.Equal(n.t, observe.Value(0), string(old))
			v.awaitEverywhere(n.secret("db", password(v1)))
			c.rests(inEtc, v1)
			require.ErrorIs(n.t, os.WriteFile(c.Path(inEtc), nil, 0o600), unix.EROFS)
			require.Equal(n.t, root, c.mounts(n.t, "/"))
			// Kubelet's bind keeps the first version.
			n.eventually(func(t *assert.CollectT) { assert.Equal(t, 2, v.pagesUsed(t)) })
		}
	})
}

func TestSubPathWatcherIsToldAfterEachUpdate(t *testing.T) {
	n := newNode(t)
	v := n.running(fromDB(), withSubPath("password"))
	c := v.run("app")
	v.awaitEverywhere(n.secret("db", password(v1)))
	once, parent := watchChanges(t, c.Path(inEtc)), watchChanges(t, c.Path("/etc"))
	for i := range 4 {
		renewed := watchChanges(t, c.Path(inEtc))
		// A reader keeps the old file from ever being deleted.
		held, err := os.Open(c.Path(inEtc))
		require.NoError(t, err)
		n.secret("db", password(numbered(i)))
		for _, changes := range []func() []signal{once, renewed} {
			n.eventually(func(c *assert.CollectT) { assert.Contains(c, changes(), signal{mask: unix.IN_MODIFY}) })
			require.Equal(t, numbered(i), c.read(t, inEtc))
		}
		require.NoError(t, held.Close())
		if i == 1 {
			n.crashAndRestart()
		}
	}
	require.Empty(t, parent())
}

func TestUpdateBetweenKubeletsBindAndTheStart(t *testing.T) {
	onBothKernels(t, func(n *node, start func()) {
		start()
		v := n.running(fromDB(), withSubPath("password"), withContainer("sibling", passwordInEtc()))
		sibling, late := v.run("sibling"), v.create("app")

		n.secret("db", password(v2))
		sibling.rests(inEtc, v2)
		v.awaitOnlyLag(status.SubPathBehind, "app", "may be starting")
		n.Kill()
		start()
		version := n.secret("db", password(v3))
		sibling.rests(inEtc, v3)
		v.keeps(password(v3))
		v.awaitOnlyLag(status.SubPathBehind, "app", "may be starting")

		// The runtime can still mount the old file, and the pod's status never shows the container.
		late.start().rests(inEtc, v3)
		v.awaitEverywhere(version)
		v.reaches(password(v3))

		late.Stop()
		again := v.create("app").start()
		v.awaitEverywhere(n.secret("db", password(v1)))
		again.rests(inEtc, v1)
	})
}

func TestKillAtEveryStepOfARemount(t *testing.T) {
	onBothKernels(t, func(n *node, start func()) {
		n.NoRaceDetector = true
		start()
		n.secret("db", password(numbered(0)))
		v := n.pod("app", fromDB("layout", "plain"), withSubPath("password")).publish()
		c := v.run("app")
		version := n.secret("db", password(numbered(1)))
		var victims []string
		defer func() { n.t.Logf("killed at %d steps: %s", len(victims), strings.Join(victims, " ")) }()
		for i := 1; ; i += 2 {
			v.awaitEverywhere(version)
			v.reaches(password(numbered(i)))
			c.rests(inEtc, numbered(i))

			finish := n.killAtStep(len(victims) + 1)
			crashCase{node: n}.awaitUpdateOrExit(v, n.secret("db", password(numbered(i+1))))
			victim := finish()
			require.Contains(n.t, []string{numbered(i), numbered(i + 1)}, c.read(n.t, inEtc), "killed at %s", victim)
			if victim == "" {
				break
			}
			victims = append(victims, victim)
			version = n.secret("db", password(numbered(i+2)))
			start()
		}
		require.Subset(n.t, victims, []string{"rename", "enter", "mount", "unmount"})
	})
}

func TestHostileContainerGetsNothingAndDelaysNobody(t *testing.T) {
	onBothKernels(t, func(n *node, start func()) {
		start()
		names := []string{"over", "cover", "link", "exit", "stack"}
		options := []podOption{withSubPath("password")}
		for _, name := range names {
			options = append(options, withContainer(name, passwordInEtc()))
		}
		v := n.running(fromDB(), options...)
		honest, hostile := v.run("app"), map[string]*container{}
		for _, name := range names {
			hostile[name] = v.run(name)
		}
		v.awaitEverywhere(n.secret("db", password(v2)))

		plant := func() error { return os.WriteFile("/mine", []byte("mine"), 0o600) }
		hostile["over"].do(func() error { return errors.Join(plant(), unix.Mount("/mine", inEtc, "", unix.MS_BIND, "")) })
		hostile["cover"].do(func() error {
			return errors.Join(plant(), unix.Mount("cover", "/etc", "tmpfs", 0, ""), os.WriteFile(inEtc, []byte("mine"), 0o600))
		})
		hostile["link"].do(func() error {
			return errors.Join(plant(), os.Rename("/etc", "/moved"), os.Mkdir("/etc", 0o755), os.Symlink("/mine", inEtc))
		})
		hostile["stack"].do(func() error { return unix.Mount(inEtc, inEtc, "", unix.MS_BIND, "") })
		hostile["exit"].Stop()
		hostile["exit"].ReportState(corev1.ContainerState{Terminated: &corev1.ContainerStateTerminated{}})

		version := n.secret("db", password(v3))
		honest.rests(inEtc, v3)
		hostile["link"].rests("/moved/password", v3)
		hostile["stack"].rests(inEtc, v3)
		// Linux detaches what is mounted on a file when that file is deleted.
		hostile["over"].rests(inEtc, v3)
		v.awaitStale(fault.SubPath)
		v.awaitEvent(corev1.EventTypeWarning, "VolumeStale", `container "cover"`, "mounted over it")
		for _, name := range []string{"over", "cover", "link"} {
			require.Equal(n.t, "mine", hostile[name].read(n.t, "/mine"))
			require.Empty(n.t, hostile[name].mounts(n.t, "/mine"))
		}
		require.Equal(n.t, "mine", hostile["cover"].read(n.t, inEtc))
		require.Len(n.t, hostile["cover"].mounts(n.t, inEtc), 1)

		hostile["cover"].do(func() error { return unix.Unmount("/etc", unix.MNT_DETACH) })
		hostile["cover"].rests(inEtc, v3)
		v.awaitEverywhere(version)
	})
}

func TestContainerWhosePathsHangDelaysNobody(t *testing.T) {
	n := newNode(t)
	v := n.running(fromDB(), withSubPath("password"), withContainer("hung", passwordInEtc()))
	honest, hung := v.run("app"), v.run("hung")
	v.awaitEverywhere(n.secret("db", password(v2)))
	// A filesystem whose server never answers.
	server, err := os.OpenFile("/dev/fuse", os.O_RDWR, 0)
	if err != nil && os.Getenv("CI") == "" {
		t.Skip("this user cannot mount a filesystem that hangs: ", err)
	}
	require.NoError(t, err)
	hung.do(func() error {
		return unix.Mount("mute", "/etc", "fuse", 0, fmt.Sprintf("fd=%d,rootmode=40000,user_id=0,group_id=0,allow_other", server.Fd()))
	})

	var version string
	for i := range 5 {
		version = n.secret("db", password(numbered(i)))
		honest.rests(inEtc, numbered(i))
	}
	v.awaitOnlyLag(status.SubPathBehind, "hung", "still being replaced")
	require.False(t, hasVersion(v.status(t), version))

	hung.do(func() error { return unix.Unmount("/etc", unix.MNT_DETACH) })
	require.NoError(t, server.Close())
	hung.rests(inEtc, numbered(4))
	v.awaitEverywhere(version)
}

func TestSubPathInAUserNamespace(t *testing.T) {
	n := newNode(t)
	n.secret("db", password(v1))
	first := harness.ID(100_000)
	if first == 0 {
		t.Skip("mapping other users takes root")
	}
	run := func(v *volume) *container {
		c, attr := v.create("app"), []syscall.SysProcIDMap{{HostID: first, Size: 65536}}
		c.Cmd.SysProcAttr.Cloneflags |= unix.CLONE_NEWUSER
		c.Cmd.SysProcAttr.UidMappings, c.Cmd.SysProcAttr.GidMappings = attr, attr
		c.start().Report()
		return c
	}
	declared := n.pod("declared", fromDB(), withSubPath("password"), func(pod *corev1.Pod) { pod.Spec.HostUsers = new(false) }).publish()
	homemade := n.pod("homemade", fromDB(), withSubPath("password")).publish()
	mapped, nested := run(declared), run(homemade)

	n.secret("db", password(v2))
	mapped.rests(inEtc, v2)
	info, err := os.Stat(mapped.Path(inEtc))
	require.NoError(t, err)
	require.EqualValues(t, first, stat(info).Uid)
	// The owner of such a namespace could make a new mount writable.
	homemade.awaitOnlyLag(status.SubPathBehind, "app", "user namespace of its own")
	nested.rests(inEtc, v1)
}

func TestVolumeIsCurrentOnlyWhereTheDriverSeesTheContainersFiles(t *testing.T) {
	n := newNode(t)
	n.secret("db", password(v1))
	plain, virtual, copied := n.pod("plain", fromDB()).publish(), n.pod("virtual", fromDB()).publish(), n.pod("copied", fromDB()).publish()
	plain.run("app")
	// A virtual machine's processes are not the node's.
	guest := virtual.create("app")
	guest.Report()
	copier := copied.create("app").start()
	copier.do(func() error { return unix.Unmount(harness.MountPath, 0) })
	copier.Report()
	virtual.awaitEverywhere(n.secret("db", password(v1)))

	version := n.secret("db", password(v2))
	for range 2 {
		plain.awaitEverywhere(version)
		virtual.awaitOnlyLag(status.ContainerUnseen, "app", "no such process")
		copied.awaitOnlyLag(status.ContainerUnseen, "app", "does not mount the node's own files")
		n.crashAndRestart()
	}
	guest.ReportState(corev1.ContainerState{Terminated: &corev1.ContainerStateTerminated{}})
	virtual.awaitEverywhere(version)
}

func TestFileThatIsAMountPointIsNeverReplaced(t *testing.T) {
	n := newNode(t)
	data := func(value string) files { return files{"password": value, "free": value} }
	n.secret("db", data(v1))
	v := n.pod("app", fromDB(), withNestedMount("password"), withContainer("plain", corev1.VolumeMount{Name: harness.VolumeName, MountPath: "/all"})).publish()
	c, covered := v.create("app").start(), harness.MountPath+"/password"
	c.do(func() error {
		return errors.Join(os.WriteFile("/inner", []byte("inner"), 0o600), unix.Mount("/inner", covered, "", unix.MS_BIND, ""))
	})
	c.Report()

	// Nobody can see the file, so nobody is behind.
	v.awaitEverywhere(n.secret("db", data(v2)))
	require.Equal(t, v2, c.read(t, harness.MountPath+"/free"))
	require.Equal(t, "inner", c.read(t, covered))

	require.Equal(t, v1, v.run("plain").read(t, "/all/password"))
	v.awaitOnlyLag(status.SubPathBehind, "plain", "would detach")
}

func TestFailedWriteLeavesThePreviousFiles(t *testing.T) {
	n := newNode(t)
	items := attributes{"layout": "plain", "sources": "[{secret: {name: db}}, {secret: {name: more, directory: dir}}]"}
	n.secret("more", files{"key": v1})
	v := n.running(items)
	// A file cannot be renamed over a mount point.
	blocker := filepath.Join(t.TempDir(), "blocker")
	require.NoError(t, os.WriteFile(blocker, []byte(v1), 0o644))
	require.NoError(t, unix.Mount(blocker, v.path("dir/key"), "", unix.MS_BIND, ""))
	n.secret("more", files{"key": v2, "a": v2, "b": v2, "c": v2})
	v.awaitStale(fault.Internal)

	// With its source gone, the volume returns to its last good files.
	n.deleteSecret("more")
	v.awaitStale(fault.Missing)
	require.NoError(t, unix.Unmount(v.path("dir/key"), unix.MNT_DETACH))
	v.keeps(files{"password": v1, "dir/key": v1})
}
