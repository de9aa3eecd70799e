//go:build e2e

package e2e

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/keymount/keymount/test/cluster"
	"github.com/keymount/keymount/test/e2e/observe"
	"github.com/keymount/keymount/test/tracer"
)

// pairInEtc is a volume of the Secret "pair", with its key "a" also at /etc/a.
func pairInEtc(p *corev1.Pod) {
	volume("pair", data{"secretName": "pair"})(p)
	mount("pair", "a", "/etc/a")(p)
}

func (s *scene) pair() {
	s.secret("pair", series(0))
	s.grant("pair")
}

// in runs a command in one of the pod's containers.
func (p *pod) in(container string, command ...string) (string, error) {
	return admin.Kubectl(p.Context(), append([]string{"exec", "--namespace", p.namespace, p.name, "--container", container, "--"}, command...)...)
}

// rests waits until a container reads a value at /etc/a, from one read-only mount.
func (p *pod) rests(container, value string) {
	p.Helper()
	p.until(func() error {
		got, err := p.in(container, "sh", "-c", `awk '$5 == "/etc/a" {print substr($6, 1, 3)}' /proc/self/mountinfo; cat /etc/a`)
		if err == nil && got != "ro,\n"+value {
			return fmt.Errorf("%s has %.40q, want one mount with %.20q", container, got, value)
		}
		return err
	})
}

func TestReadersKeepWholeValues(t *testing.T) {
	s := parallel(t)
	// Each script says when it is under way, and goes on when the test lets it.
	const pause = "touch /tmp/$1.started; until [ -e /tmp/go ]; do sleep 0.1; done\n"
	before := data{"script": pause + "echo old-done\n", "password": "old-password", "large": observe.Value(4)}
	after := data{"script": "# " + strings.Repeat(" ", len(pause)-2) + "echo OOPS\n" + pause + "echo new-done\n", "password": "NEW", "large": "small"}
	s.configMap("files", before)
	s.grant("files")
	var options []option
	var dirs []string
	for _, layout := range []string{"atomic", "plain"} {
		options = append(options, volume(layout, data{"layout": layout, "sources": "[{configMap: {name: files}}, {configMap: {name: files, directory: dir}}]"}),
			mount(layout, "dir", "/part/"+layout))
		for key := range before {
			options = append(options, mount(layout, key, "/etc/"+layout+"/"+key))
		}
		dirs = append(dirs, "/etc/"+layout, "/part/"+layout, "/"+layout)
	}
	p := s.start("app", options...)
	p.exec(append([]string{"sh", "-c", `pause=$0; i=0; for dir; do i=$((i+1))
		bash $dir/script bash$i >/tmp/bash$i 2>&1 &
		{ cat $dir/password; touch /tmp/cat$i.read; } 2>&1 | sh -c "$pause cat" sh cat$i >/tmp/cat$i 2>&1 &
		until [ -e /tmp/bash$i.started -a -e /tmp/cat$i.read ]; do sleep 0.05; done
	done`, pause}, dirs...)...)

	update := func() {
		s.configMap("files", after)
		s.keymount("", "wait", "configmap/files")
	}
	for _, dir := range dirs {
		inner := update
		update = func() {
			assert.Equal(t, before["large"], during[string](p, []string{"hold", dir + "/large"}, inner), dir)
		}
	}
	var onFile []observe.Event
	onParent := during[[]observe.Event](p, []string{"watch", "/etc/atomic", "/etc/plain"}, func() {
		onFile = during[[]observe.Event](p, []string{"watch", "/etc/atomic/password"}, update)
	})
	assert.Contains(t, onFile, observe.Event{Op: "MODIFY"})
	assert.Empty(t, onParent)

	// Once wait has returned, a new reader has the new value, though the old ones have not let go.
	assert.Equal(t, strings.Repeat("NEW", len(dirs)), p.exec(append([]string{"sh", "-c", `for dir; do cat $dir/password; done`, "sh"}, dirs...)...))
	p.exec("touch", "/tmp/go")
	p.waitOutput(strings.Repeat("old-done\n", len(dirs))+strings.Repeat("old-password", len(dirs)), "sh", "-c", "cat /tmp/bash? /tmp/cat?")
}

// hammer has four readers open each path while the Secret "pair" goes through its series.
func (p *pod) hammer(opens, updates int, paths ...string) {
	p.Helper()
	action := func() {
		for n := 1; n <= updates; n++ {
			p.secret("pair", series(n))
			p.waitOnNode("pair", "a", observe.Value(n))
			time.Sleep(30 * time.Millisecond) // So that the opens fall among the updates, not after them.
		}
		p.rests("app", observe.Value(updates))
	}
	for _, path := range paths {
		inner := action
		action = func() {
			for way, seen := range during[map[string]observe.Reading](p, []string{"hammer", path, strconv.Itoa(opens)}, inner) {
				p.Logf("%s, %s: %+v", path, way, seen)
				assert.Empty(p, seen.Faults, "%s, %s", path, way)
				assert.Equal(p, updates, seen.Last, "%s, %s", path, way)
			}
		}
	}
	assert.Equal(p, observe.Value(0), during[string](p, []string{"hold", "/etc/a"}, action))
}

// OPENS sets the size, with an update for each thousand.
func TestManyOpensAcrossUpdates(t *testing.T) {
	s := parallel(t)
	opens, err := strconv.Atoi(cmp.Or(os.Getenv("OPENS"), "100000"))
	require.NoError(t, err)
	s.pair()
	p := s.start("app", pairInEtc, restricted)
	p.hammer(opens, opens/1000, "/etc/a", "/pair/a")

	// What is left is the two files, and the first version in kubelet's bind.
	pages := func(n int) uint64 { return uint64((len(observe.Value(n)) + os.Getpagesize() - 1) / os.Getpagesize()) }
	p.until(func() error {
		var st unix.Statfs_t
		err := unix.Statfs(p.onNode("pair", ""), &st)
		if want := 2*pages(opens/1000) + pages(0); err == nil && st.Blocks-st.Bfree != want {
			return fmt.Errorf("the volume holds %d pages, want %d", st.Blocks-st.Bfree, want)
		}
		return err
	})
}

// sharing adds containers that mount what the first one does.
func sharing(init bool, containers ...corev1.Container) option {
	return func(p *corev1.Pod) {
		for _, c := range containers {
			c.Image, c.VolumeMounts = probeImage, p.Spec.Containers[0].VolumeMounts
			if init {
				p.Spec.InitContainers = append(p.Spec.InitContainers, c)
			} else {
				p.Spec.Containers = append(p.Spec.Containers, c)
			}
		}
	}
}

// untilChanged succeeds once /etc/a has changed twice.
func untilChanged() []string {
	return []string{"sh", "-c", `for i in 1 2; do was=$(cat /etc/a); while [ "$(cat /etc/a)" = "$was" ]; do sleep 0.05; done; done`}
}

func TestContainersThatStartDuringUpdatesFollow(t *testing.T) {
	s := parallel(t)
	s.pair()
	first := s.start("first", pairInEtc, func(p *corev1.Pod) { p.Spec.HostPID = true })
	var many, restarting *pod
	version := 0
	first.churn(&version, func() {
		s.create("restarting", pairInEtc)
		// A failed start would be final. While the hook runs, the pod's status does not show its container.
		s.create("many", pairInEtc, func(p *corev1.Pod) {
			p.Spec.RestartPolicy, p.Spec.ShareProcessNamespace = corev1.RestartPolicyNever, new(true)
		}, sharing(true,
			corev1.Container{Name: "sidecar", RestartPolicy: new(corev1.ContainerRestartPolicyAlways)},
			corev1.Container{Name: "init", Command: untilChanged()},
		), sharing(false,
			corev1.Container{Name: "hooked", Lifecycle: &corev1.Lifecycle{PostStart: &corev1.LifecycleHandler{Exec: &corev1.ExecAction{Command: untilChanged()}}}},
		))
		restarting = s.ready("restarting")
		restarting.restartContainer()
		many = s.ready("many")
	})
	s.keymount("", "wait", "secret/pair")
	for p, containers := range map[*pod][]string{first: {"app"}, restarting: {"app"}, many: {"app", "sidecar", "hooked"}} {
		for _, container := range containers {
			value, err := p.in(container, "cat", "/etc/a")
			require.NoError(t, err)
			assert.Equal(t, observe.Value(version), value, "%s/%s", p.name, container)
			p.rests(container, observe.Value(version))
		}
	}
	many.assertNeverRestarted()
	assert.Empty(t, s.kubectl("get", "events", "--field-selector", "source="+cluster.DriverName, "--output", "name"))
	s.kubectl("delete", "pods", "--all")
	for _, p := range []*pod{first, restarting, many} {
		p.waitUnmounted()
	}
}

func TestContainerWithACopyIsNeverCurrent(t *testing.T) {
	s := parallel(t)
	s.pair()
	// As a sandbox would, it takes a copy before it counts as started.
	p := s.start("app", volume("pair", data{"secretName": "pair"}), func(p *corev1.Pod) {
		app := &p.Spec.Containers[0]
		app.SecurityContext = &corev1.SecurityContext{Capabilities: &corev1.Capabilities{Add: []corev1.Capability{"SYS_ADMIN"}}}
		app.Lifecycle = &corev1.Lifecycle{PostStart: &corev1.LifecycleHandler{Exec: &corev1.ExecAction{
			Command: []string{"sh", "-c", "cp /pair/a /tmp && umount /pair && mv /tmp/a /pair"},
		}}}
	})
	s.keymount("", "wait", "secret/pair")

	s.secret("pair", series(1))
	p.until(func() error {
		out, err := s.tryKeymount("", "wait", "secret/pair", "-n", s.namespace, "--timeout", "1s")
		require.ErrorContains(t, err, "exit status 1")
		if !strings.Contains(out, `ContainerUnseen (container "app"): the driver cannot see its files`) {
			return fmt.Errorf("wait says %s", out)
		}
		return nil
	})
	assert.Equal(t, observe.Value(0), p.exec("cat", "/pair/a"))
}

func TestHostileContainerGetsNothing(t *testing.T) {
	s := parallel(t)
	s.pair()
	hostile := corev1.Container{Name: "hostile", SecurityContext: &corev1.SecurityContext{Capabilities: &corev1.Capabilities{Add: []corev1.Capability{"SYS_ADMIN"}}}}
	p := s.start("app", volume("pair", data{"secretName": "pair"}), mount("pair", "a", "/etc/a"), sharing(false, hostile))
	s.secret("pair", series(1))
	p.rests("hostile", observe.Value(1))

	_, err := p.in("hostile", "sh", "-c", "echo mine >/tmp/mine && mount -t tmpfs cover /etc && ln -s /tmp/mine /etc/a")
	require.NoError(t, err)
	s.secret("pair", series(2))
	p.rests("app", observe.Value(2))
	p.event("VolumeStale", `container "hostile"`, "keeps the old value")
	seen, err := p.in("hostile", "sh", "-c", "cat /etc/a; grep -c /tmp/mine /proc/self/mountinfo; umount /etc")
	require.NoError(t, err)
	assert.Equal(t, "mine\n0\n", seen)

	s.secret("pair", series(3))
	p.rests("hostile", observe.Value(3))
	_, err = p.in("hostile", "sh", "-c", "echo mine >/etc/a")
	require.ErrorContains(t, err, "Read-only file system")
}

// respawnDriver has the probe run the driver, so that a killed one is back at
// once. wrapper is what else goes before the driver's own command.
func (s *scene) respawnDriver(wrapper ...string) {
	s.Helper()
	const pod = "/spec/template/spec"
	patch := func(format string, args ...any) {
		ctx := context.Background()
		for _, command := range [][]string{{"patch", "--type", "json", "--patch", fmt.Sprintf(format, args...)}, {"rollout", "status"}} {
			_, err := admin.Kubectl(ctx, append(command, "--namespace", cluster.DriverNamespace, "daemonset/"+cluster.Release)...)
			require.NoError(s, err)
		}
		_, err := admin.DriverPod(ctx)
		require.NoError(s, err)
	}
	s.Cleanup(func() {
		patch(`[{op: remove, path: %[1]s/volumes/0}, {op: remove, path: %[1]s/containers/0/volumeMounts/0}, {op: remove, path: %[1]s/containers/0/command}]`, pod)
	})
	patch(`[{op: add, path: %[1]s/volumes/0, value: {name: probe, hostPath: {path: %[2]q}}},
		{op: add, path: %[1]s/containers/0/volumeMounts/0, value: {name: probe, mountPath: /probe}},
		{op: add, path: %[1]s/containers/0/command, value: [/probe, respawn, %[3]s]}]`,
		pod, admin.Path("bin/probe"), strings.Join(append(wrapper, "/keymount-driver"), ", "))
}

// pid finds the driver among the processes of its container.
func (d driverPod) pid() (pid int) {
	d.Helper()
	d.until(func() error {
		listing, err := tasks(d.Context(), "ps", d.container())
		for field := range strings.FieldsSeq(listing) {
			if name, _ := os.ReadFile("/proc/" + field + "/comm"); string(name) == "keymount-driver\n" {
				pid, err = strconv.Atoi(field)
				return err
			}
		}
		return cmp.Or(err, fmt.Errorf("no driver among %s", listing))
	})
	return pid
}

func TestDriverStoppedOrKilledAtEachStepOfARemount(t *testing.T) {
	for kernel, wrapper := range map[string][]string{"current": nil, "old": {"/probe", "old-kernel"}} {
		t.Run(kernel, func(t *testing.T) {
			s := alone(t)
			s.respawnDriver(wrapper...)
			s.secret("pair", data{"a": observe.Value(0)})
			s.grant("pair")
			p := s.start("app", volume("pair", data{"secretName": "pair", "layout": "plain"}), mount("pair", "a", "/etc/a"))
			driver, version := s.driver(), 0
			update := func() {
				version++
				s.secret("pair", data{"a": observe.Value(version)})
			}
			var victims []string
			steps := func() {
				for update(); len(victims) == 0 || victims[len(victims)-1] != ""; update() {
					p.rests("app", observe.Value(version))
					driver.waitSamples("keymount_volumes 1", "keymount_stale_seconds 0")
					victims = append(victims, p.interrupt(driver.pid(), len(victims)+1, update, &version))
				}
				p.rests("app", observe.Value(version))
			}
			var inDir observe.Reading
			inEtc := during[observe.Reading](p, []string{"loop", "/etc/a"}, func() { inDir = during[observe.Reading](p, []string{"loop", "/pair/a"}, steps) })
			t.Logf("killed at %s; the pod read %+v and %+v", victims, inEtc, inDir)
			assert.Empty(t, slices.Concat(inEtc.Faults, inDir.Faults))
			assert.Subset(t, victims, []string{"write", "rename", "enter", "mount", "unmount"})
			assert.Equal(t, kernel == "old", slices.Contains(victims, "unshare"))
			s.keymount("", "wait", "secret/pair")
			p.remove()
			p.waitUnmounted()
		})
	}
}

// interrupt holds the driver at one step of an update while the pod reads, and
// then kills it. It returns the step's name, or "" if the update had no such step.
func (p *pod) interrupt(driver, step int, update func(), version *int) (victim string) {
	p.Helper()
	trace, err := tracer.HoldAtStep(driver, cluster.KubeletDir+"/pods", step)
	require.NoError(p, err)
	update()
	p.until(func() error {
		// Telling watchers is the last step.
		if victim = trace.Held(); victim == "" && !trace.Passed("touch") {
			return fmt.Errorf("the driver has not come to step %d", step)
		}
		return nil
	})
	whole := []string{observe.Value(*version - 1), observe.Value(*version)}
	assert.Subset(p, whole, strings.Split(p.exec("sh", "-c", "cat /etc/a; echo; cat /pair/a"), "\n"), "held at %s", victim)
	require.NoError(p, unix.Kill(driver, unix.SIGKILL))
	require.NoError(p, trace.Wait())
	return victim
}

func TestUpgradeFromTheFirstReleaseAndBack(t *testing.T) {
	s := alone(t)
	upgrade := s.uninstall()
	s.helm("install", cluster.Release, admin.Path("bin/keymount-0.1.0.tgz"))
	first := s.driver()
	require.Contains(t, first.Spec.Containers[0].Image, ":0.1.0")
	s.pair()
	p := s.start("app", pairInEtc, volume("plain", data{"layout": "plain", "sources": "[{secret: {name: pair}}, {secret: {name: pair, directory: dir}}]"}),
		mount("plain", "b", "/etc/b"), mount("plain", "dir", "/etc/dir"), mount("plain", "a", "/pair/nested"))
	version := 0
	follows := func() {
		version++
		s.secret("pair", series(version))
		p.waitOutput(strings.Repeat(observe.Value(version), 6), "cat", "/etc/a", "/etc/b", "/etc/dir/a", "/pair/a", "/pair/nested", "/plain/b")
	}
	follows()

	held := observe.Value(version)
	assert.Equal(t, held, during[string](p, []string{"hold", "/etc/a"}, func() {
		upgrade()
		follows()
		follows()
	}))
	s.keymount("", "wait", "secret/pair")

	second := s.driver()
	s.Cleanup(func() {
		_, err := admin.Helm(context.Background(), "--namespace", cluster.DriverNamespace, "rollback", cluster.Release, "2", "--wait")
		require.NoError(t, err)
		_, err = admin.DriverPod(context.Background())
		require.NoError(t, err)
	})
	s.helm("rollback", cluster.Release, "1")
	require.Contains(t, second.successor().Spec.Containers[0].Image, ":0.1.0")
	follows()
	p.assertNeverRestarted()
	p.restartContainer()
	follows()
	require.NoError(t, admin.CoreV1().Pods(s.namespace).Delete(t.Context(), p.name, metav1.DeleteOptions{}))
	p.waitUnmounted()
}
