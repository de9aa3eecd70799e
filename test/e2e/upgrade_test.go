//go:build e2e

package e2e

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/keymount/keymount/test/cluster"
	"github.com/keymount/keymount/test/e2e/observe"
)

// churn takes the Secret "pair" on through its series until action returns, and
// waits for the last version. It returns the times at which the volume was written.
func (p *pod) churn(version *int, action func()) (writes []time.Time) {
	p.Helper()
	ctx, cancel := context.WithCancel(p.Context())
	var writer sync.WaitGroup
	writer.Go(func() {
		for ; ctx.Err() == nil; time.Sleep(50 * time.Millisecond) {
			if info, err := os.Stat(p.onNode("pair", "a")); err == nil {
				writes = append(writes, info.ModTime())
			}
			*version++
			_, err := admin.CoreV1().Secrets(p.namespace).Update(p.Context(), &corev1.Secret{ObjectMeta: named("pair"), StringData: series(*version)}, metav1.UpdateOptions{})
			assert.NoError(p, err)
		}
	})
	func() {
		defer writer.Wait()
		defer cancel()
		action()
	}()
	return append(writes, p.waitOnNode("pair", "a", observe.Value(*version)))
}

func TestReplacingTheDriverDisturbsNoPod(t *testing.T) {
	s := alone(t)
	s.secret("pair", series(0))
	s.configMap("settings", data{"host": "db"})
	s.grant("pair", "settings", "absent")
	p := s.startUnrepublished("app", volume("pair", data{"secretName": "pair"}),
		volume("idle", data{"sources": "- configMap: {name: settings}\n- secret: {name: absent, optional: true}"}),
		volume("frozen", data{"secretName": "pair", "refresh": "false"}))
	packages := t.TempDir()
	s.helm("package", admin.Path("deploy/chart"), "--version", "99.0.0", "--destination", packages)

	version := 0
	for _, fault := range []struct {
		name    string
		replace func(driverPod)
	}{
		{"rollout restart", func(driverPod) {
			s.kubectl("--namespace", cluster.DriverNamespace, "rollout", "restart", "daemonset/"+cluster.Release)
		}},
		{"kill -9", driverPod.kill},
		{"helm upgrade", func(driverPod) {
			s.helm("upgrade", cluster.Release, filepath.Join(packages, "keymount-99.0.0.tgz"), "--reuse-values", "--set", "memoryBudget=256Mi")
		}},
		{"helm rollback", func(driverPod) { s.helm("rollback", cluster.Release) }},
	} {
		old := s.driver()
		var next driverPod
		var writes []time.Time
		seen := during[observe.Reading](p, []string{"loop", "/pair/a", "/pair/..data"}, func() {
			p.untouchedDuring([]string{"idle", "frozen"}, func() {
				writes = p.churn(&version, func() {
					fault.replace(old)
					next = old.successor()
				})
				next.waitSamples("keymount_volumes 3", "keymount_untracked_volumes 0", "keymount_stale_seconds 0")
			})
		})
		assert.Empty(t, seen.Faults, fault.name)
		assert.Greater(t, seen.Versions, 1, fault.name)

		started := next.started()
		first := slices.IndexFunc(writes, started.Before)
		require.Positive(t, first, "%s: writes by both drivers", fault.name)
		t.Logf("%s: no update for %v; the first came %v after the new driver started; the pod read %d versions in %d reads",
			fault.name, writes[first].Sub(writes[first-1]).Round(time.Millisecond), writes[first].Sub(started).Round(time.Millisecond), seen.Versions, seen.Reads)
	}
	assert.Equal(t, data{"host": "db"}, p.files("/idle"))
	assert.Equal(t, series(0), p.files("/frozen"))
	assert.Empty(t, s.kubectl("get", "events", "--field-selector", "source="+cluster.DriverName, "--output", "name"))
	p.assertNeverRestarted()
}

// uninstall removes the release, and returns the function that installs it as it was.
func (s *scene) uninstall() (install func()) {
	s.Helper()
	values := filepath.Join(s.TempDir(), "values.yaml")
	require.NoError(s, os.WriteFile(values, []byte(s.helm("get", "values", cluster.Release, "--output", "yaml")), 0o600))
	install = sync.OnceFunc(func() { require.NoError(s, admin.InstallDriver(context.Background(), "--values", values)) })
	s.Cleanup(install)
	name := s.driver().Name
	s.helm("uninstall", cluster.Release)
	require.NoError(s, admin.WaitGone(s.Context(), cluster.DriverNamespace, name))
	return install
}

func TestUninstall(t *testing.T) {
	s := alone(t)
	creds := s.database()
	s.create("leaving", creds)
	staying, leaving := s.start("staying", creds), s.ready("leaving")

	// Too early: pods keep their files, but can neither start nor finish.
	install := s.uninstall()
	s.follows("second")
	s.create("late", creds).refused(cluster.DriverName)
	s.kubectl("delete", "pod", leaving.name, "--wait=false")
	s.until(func() error {
		log, err := os.ReadFile(filepath.Join(admin.Dir, "kubelet.log"))
		for line := range bytes.Lines(log) {
			if bytes.Contains(line, []byte("UnmountVolume.TearDown failed")) && bytes.Contains(line, []byte(leaving.uid)) {
				return err
			}
		}
		return fmt.Errorf("kubelet has not tried to unmount the volume of %s", leaving.name)
	})
	assert.NotEmpty(t, s.kubectl("get", "pod", leaving.name, "--output", "jsonpath={.metadata.deletionTimestamp}"))
	assert.NotEmpty(t, leaving.mounts())
	assert.Equal(t, data{"password": marked("first")}, staying.files("/creds"))

	install()
	staying.waitFile("/creds/password", marked("second"))
	require.NoError(t, admin.WaitGone(t.Context(), s.namespace, leaving.name))
	assert.Equal(t, data{"password": marked("second")}, s.ready("late").files("/creds"))
	staying.assertNeverRestarted()

	// In the right order, one directory with an empty tmpfs is left.
	s.kubectl("delete", "pods", "--all")
	s.waitMetric("keymount_volumes", 0)
	s.uninstall()
	assert.Empty(t, s.kubectl("get", "csidrivers,clusterroles,clusterrolebindings,roles,rolebindings,serviceaccounts,daemonsets",
		"--all-namespaces", "--selector", cluster.DriverSelector, "--output", "name"))
	assert.NoFileExists(t, registrationSocket)
	state := pluginDir + "/state"
	records, err := os.ReadDir(state)
	require.NoError(t, err)
	assert.Empty(t, records)
	require.NoError(t, unix.Unmount(state, 0))
	require.NoError(t, os.Remove(state))
	require.NoError(t, os.Remove(pluginDir))
}
