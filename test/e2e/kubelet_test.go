//go:build e2e

package e2e

import (
	"context"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
	corev1 "k8s.io/api/core/v1"

	"github.com/keymount/keymount/test/cluster"
)

// waitRegistrations waits until the driver has registered this many times, or
// more. It returns the count.
func (d driverPod) waitRegistrations(least int) (count int) {
	d.Helper()
	d.until(func() error {
		log, err := admin.CoreV1().Pods(d.Namespace).GetLogs(d.Pod.Name, &corev1.PodLogOptions{}).DoRaw(d.Context())
		if count = strings.Count(string(log), "Registered with kubelet"); err == nil && count < least {
			return fmt.Errorf("the driver has registered %d times, want %d", count, least)
		}
		return err
	})
	return count
}

func TestKubeletRestart(t *testing.T) {
	s := alone(t)
	creds := s.database()
	s.create("deleted", creds)
	p, deleted := s.start("app", creds, mount("creds", "password", "/etc/password")), s.ready("deleted")
	driver := s.driver()
	registrations := driver.waitRegistrations(1)

	start := s.stop(cluster.Kubelet)
	s.follows("without kubelet", p)
	deleted.forceDelete()
	p.untouchedDuring([]string{"creds"}, func() {
		start()
		driver.waitRegistrations(registrations + 1)
		assert.Equal(t, data{"password": marked("without kubelet")}, s.start("new", creds).files("/creds"))
		deleted.waitUnmounted()
	})
	s.follows("with kubelet", p)
	p.waitFile("/etc/password", marked("with kubelet"))
	p.assertNeverRestarted()
	driver.waitSamples("keymount_volumes 2")

	// Kubelet has rebuilt from the disk what it needs to unpublish.
	p.remove()
	assert.Empty(t, p.mounts())
}

func TestDeletedSocketsComeBack(t *testing.T) {
	s := alone(t)
	creds := s.database()
	driver := s.driver()
	registrations := driver.waitRegistrations(1)

	removed := time.Now()
	require.NoError(t, os.Remove(pluginDir+"/csi.sock"))
	require.NoError(t, os.Remove(registrationSocket))
	driver.waitRegistrations(registrations + 1)
	t.Logf("registered again after %v", time.Since(removed).Round(time.Millisecond))
	assert.Equal(t, data{"password": marked("first")}, s.start("app", creds).files("/creds"))
	assert.Equal(t, driver.container(), s.driver().container())
}

// powerOff ends every container and drops every mount in kubelet's directory.
// Kubelet must be stopped.
func (s *scene) powerOff() {
	s.Helper()
	s.until(func() error {
		list, err := tasks(s.Context(), "list", "--quiet")
		for id := range strings.FieldsSeq(list) {
			// This fails for a container that has just ended.
			_, _ = tasks(s.Context(), "kill", "--signal", "KILL", id)
			err = fmt.Errorf("the container %s is running", id)
		}
		return err
	})
	table, err := os.ReadFile("/proc/self/mounts")
	require.NoError(s, err)
	for _, line := range slices.Backward(slices.Collect(strings.Lines(string(table)))) {
		if path := strings.Fields(line)[1]; strings.HasPrefix(path, cluster.KubeletDir+"/") {
			// A mount that propagated is listed more than once, and goes with the first.
			if err := unix.Unmount(path, unix.MNT_DETACH); err != nil {
				require.ErrorIs(s, err, unix.EINVAL)
			}
		}
	}
}

// beneath returns a function that maps a path in kubelet's directory to the
// disk, as if nothing were mounted there.
func (s *scene) beneath() func(path string) string {
	s.Helper()
	fd, err := unix.OpenTree(unix.AT_FDCWD, cluster.KubeletDir, unix.OPEN_TREE_CLONE|unix.OPEN_TREE_CLOEXEC)
	require.NoError(s, err)
	s.Cleanup(func() { assert.NoError(s, unix.Close(fd)) })
	return func(path string) string {
		return fmt.Sprintf("/proc/self/fd/%d/%s", fd, strings.TrimPrefix(path, cluster.KubeletDir))
	}
}

func TestRebootReadsEveryVolumeAfresh(t *testing.T) {
	s := alone(t)
	creds := s.database()
	s.create("deleted", creds)
	p := s.start("app", creds, mount("creds", "password", "/etc/password"),
		volume("frozen", data{"secretName": "db", "refresh": "false"}), volume("plain", data{"secretName": "db", "layout": "plain"}))
	deleted, driver := s.ready("deleted"), s.driver()

	start := s.stop(cluster.Kubelet)
	s.powerOff()
	require.Empty(t, p.mounts())
	s.follows("while off")
	deleted.forceDelete()
	began := time.Now()
	start()

	p.waitFile("/etc/password", marked("while off"))
	t.Logf("the pod ran again %v after kubelet started", time.Since(began).Round(time.Millisecond))
	for _, dir := range []string{"/creds", "/frozen", "/plain"} {
		assert.Equal(t, data{"password": marked("while off")}, p.files(dir))
	}
	s.follows("after the reboot", p)
	p.waitFile("/etc/password", marked("after the reboot"))
	driver.successor().waitSamples("keymount_volumes 3", "keymount_untracked_volumes 0")
	s.until(func() error {
		if _, err := os.Stat(deleted.dir()); err == nil {
			return fmt.Errorf("%s is still there", deleted.dir())
		}
		return nil
	})

	disk := s.beneath()
	for _, dir := range []string{p.onNode("creds", ""), p.onNode("frozen", ""), p.onNode("plain", ""), pluginDir + "/state"} {
		entries, err := os.ReadDir(disk(dir))
		require.NoError(t, err)
		assert.Empty(t, entries, "on the disk beneath %s", dir)
	}
	assert.NoError(t, leaks.OnDisk(disk("")))
}

func TestTerminatingPodStillFollows(t *testing.T) {
	s := parallel(t)
	p := s.start("app", s.database(), func(p *corev1.Pod) {
		p.Spec.TerminationGracePeriodSeconds = new(int64(cluster.Patience.Seconds()))
		p.Spec.Containers[0].Command = []string{"sh", "-c", "trap 'echo -n yes >/tmp/stopping' TERM; until [ -e /tmp/done ]; do sleep 1; done"}
	})
	// The exec may die with the container.
	s.Cleanup(func() { _, _ = admin.Exec(context.Background(), s.namespace, p.name, "touch", "/tmp/done") })

	s.kubectl("delete", "pod", p.name, "--wait=false")
	p.waitFile("/tmp/stopping", "yes")
	s.follows("while terminating", p)
	assert.Equal(t, data{"password": marked("while terminating")}, p.files("/creds"))
}
