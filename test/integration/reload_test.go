package integration

import (
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
	"google.golang.org/grpc/codes"
	corev1 "k8s.io/api/core/v1"

	"github.com/keymount/keymount/pkg/content/spec"
	"github.com/keymount/keymount/pkg/status"
	"github.com/keymount/keymount/test/harness"
)

const hupToApp = "- {container: app, signal: HUP}"

func withReload(annotation string) podOption {
	return func(pod *corev1.Pod) { pod.Annotations = map[string]string{spec.ReloadAnnotation: annotation} }
}

func postTo(port int) podOption {
	return withReload(fmt.Sprintf("- httpPost: {port: %d, path: /reload}", port))
}

// application starts the container "app" as one that reads its password at each SIGHUP.
func (v *volume) application() (*container, *harness.Application) {
	v.n.t.Helper()
	c := v.create("app")
	a, err := c.StartApplication(harness.MountPath + "/password")
	require.NoError(v.n.t, err)
	return c, a
}

func (n *node) awaitLoaded(a *harness.Application, want ...string) {
	n.t.Helper()
	n.eventually(func(c *assert.CollectT) { assert.Equal(c, want, a.Loaded()) })
}

// awaitReloaded waits until the version is in the files, and neither the status nor the record owes a reload.
func (v *volume) awaitReloaded(version string) {
	v.n.t.Helper()
	v.n.eventually(func(c *assert.CollectT) {
		s := v.status(c)
		assert.True(c, hasVersion(s, version))
		assert.Empty(c, s.Lags)
		for _, path := range v.n.records() {
			record, err := os.ReadFile(path)
			assert.NoError(c, err)
			assert.NotContains(c, string(record), `"reload"`)
		}
	})
}

func (v *volume) awaitLag(reason status.LagReason, phrase string) {
	v.n.t.Helper()
	v.n.eventually(func(c *assert.CollectT) {
		lags := v.status(c).Lags
		assert.True(c, slices.ContainsFunc(lags, func(lag status.Lag) bool { return lag.Reason == reason && strings.Contains(lag.Message, phrase) }), "%v", lags)
	})
}

func TestOnlyAChangeToTheFilesIsReloaded(t *testing.T) {
	n := newNode(t)
	v := n.running(fromDB("items", "[{key: password, path: password}]"), withReload(hupToApp))
	c, app := v.application()
	c.Report()

	v.awaitReloaded(n.secret("db", files{"password": v1, "unselected": v2}))
	v.publish()
	n.crashAndRestart()
	v.awaitFresh()
	v.awaitReloaded(n.secret("db", password(v2)))
	n.awaitLoaded(app, v2)

	require.NoError(t, n.Stop())
	version := n.secret("db", password(v3))
	n.start()
	v.awaitReloaded(version)
	n.crashAndRestart()
	v.awaitReloaded(version)
	n.awaitLoaded(app, v2, v3)
	assert.Zero(t, n.metric(t, "keymount_reloads_total"))
	assert.Empty(t, n.API.Events())
	v.remove()
	n.requireEmpty()
}

func TestKillAtEveryStepBeforeAReload(t *testing.T) {
	t.Parallel()
	for _, layout := range layouts() {
		t.Run(layout, func(t *testing.T) {
			n := newStoppedNode(t)
			n.NoRaceDetector = true
			n.start()
			v := n.running(fromDB("layout", layout), withReload(hupToApp))
			c, app := v.application()
			c.Report()
			unsignalled := 0
			for try, step, victim := 1, 1, "none yet"; try < 200 && (victim != "" || unsignalled == 0); try, step = try+1, step+1 {
				if victim == "" {
					step = 1 // Clean-up from the last update can shift the steps, so a pass can miss the signal.
				}
				value := fmt.Sprint(harness.Marker, "try", try)
				finish := n.killAtStep(step)
				version := n.secret("db", password(value))
				n.eventually(func(c *assert.CollectT) {
					_, err := n.Status()
					assert.True(c, err != nil || slices.Contains(app.Loaded(), value))
				})
				victim = finish()
				if victim == "signal" {
					require.Equal(t, value, c.read(t, harness.MountPath+"/password"))
					require.NotContains(t, app.Loaded(), value)
					unsignalled++
				}
				n.start()
				v.awaitReloaded(version)
				n.eventually(func(c *assert.CollectT) { assert.Contains(c, app.Loaded(), value, "killed at %s", victim) })
			}
			assert.Positive(t, unsignalled, "the driver was never killed between the write and the signal")
			assert.NotContains(t, app.Loaded(), v1)
		})
	}
}

func TestAReloadWaitsForASubPathThatAContainerStartedOnTooEarly(t *testing.T) {
	n := newNode(t)
	v := n.running(fromDB(), withSubPath("password"), withReload(hupToApp))
	c := v.create("app")
	n.secret("db", password(v2))
	v.awaitLag(status.ReloadPending, "")
	time.Sleep(20 * time.Millisecond)
	// It starts after the change, but on the file that kubelet bound before it.
	app, err := c.StartApplication("/etc/password")
	require.NoError(t, err)
	c.Report()
	n.awaitLoaded(app, v2)
}

func TestAReloadGoesByWhenAContainerStartedAndNotByItsStatus(t *testing.T) {
	n := newNode(t)
	v := n.running(fromDB(), withReload(hupToApp))
	first, before := v.application()
	version := n.secret("db", password(v2))
	v.awaitLag(status.ReloadPending, "is not running")
	first.Report()
	v.awaitReloaded(version)
	n.awaitLoaded(before, v2)

	first.Stop()
	version = n.secret("db", password(v3))
	v.awaitLag(status.ReloadPending, "has no process")
	time.Sleep(20 * time.Millisecond) // Start times are in hundredths of a second.
	second, after := v.application()
	second.Report()
	v.awaitReloaded(version)
	assert.Empty(t, after.Loaded())
	assert.Equal(t, 1, n.metric(t, "keymount_reloads_total", "delivered"))
}

func TestAProcessThatDoesNotHandleTheSignalIsSpared(t *testing.T) {
	n := newNode(t)
	v := n.running(fromDB(), withReload(hupToApp))
	c := v.run("app")
	n.secret("db", password(v2))
	v.awaitLag(status.ReloadPending, "does not handle that signal")
	v.edit(withReload("- {container: app, signal: HUP, process: sh}"))
	v.awaitLag(status.ReloadPending, "no process of that name")
	assert.Equal(t, v2, c.read(t, harness.MountPath+"/password"))
}

// listen serves on the loopback of the container's network.
func (c *container) listen(address string, handler http.HandlerFunc) {
	c.n.t.Helper()
	server := &httptest.Server{Config: &http.Server{Handler: handler}}
	require.NoError(c.n.t, c.Do(func() (err error) {
		if err = harness.LoopbackUp(); err == nil {
			server.Listener, err = (&net.ListenConfig{}).Listen(c.n.t.Context(), "tcp", address)
		}
		return err
	}))
	server.Start()
	c.n.t.Cleanup(server.Close)
}

// decoy returns a port on the node's loopback, which is the driver's too. No request may reach it.
func decoy(t *testing.T) int {
	server := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { t.Error("a request reached the node's loopback") }))
	t.Cleanup(server.Close)
	return server.Listener.Addr().(*net.TCPAddr).Port
}

func TestARequestStaysOnThePodsLoopbackAndIsRetriedAcrossRestarts(t *testing.T) {
	t.Parallel()
	for _, host := range []string{"127.0.0.1", "[::1]"} {
		t.Run(host, func(t *testing.T) {
			n := newNode(t)
			port := decoy(t)
			v := n.running(fromDB(), postTo(port))
			c := v.run("app")
			version := n.secret("db", password(v2))
			v.awaitLag(status.ReloadPending, "nothing listens")

			var accepts atomic.Bool
			c.listen(fmt.Sprint(host, ":", port), func(w http.ResponseWriter, _ *http.Request) {
				if !accepts.Load() {
					http.Error(w, v2, http.StatusBadRequest)
				}
			})
			v.awaitEvent(corev1.EventTypeWarning, "ReloadFailed", "POST /reload", "status 400")
			n.crashAndRestart()
			v.awaitLag(status.ReloadFailed, "status 400")
			assert.Equal(t, 1, n.metric(t, "keymount_lagging_volumes", "ReloadFailed"))
			accepts.Store(true)
			v.awaitReloaded(version)
			v.awaitEvent(corev1.EventTypeNormal, "ReloadRecovered")
		})
	}
}

func TestAPodOnTheNodesNetworkGetsNoRequest(t *testing.T) {
	n := newNode(t)
	post, hostNetwork := postTo(decoy(t)), func(pod *corev1.Pod) { pod.Spec.HostNetwork = true }
	v := n.running(fromDB(), hostNetwork)
	assert.Equal(t, codes.InvalidArgument, n.pod("new", fromDB(), hostNetwork, post).refused("httpPost.port", "hostNetwork"))

	c := v.create("app")
	c.Cmd.SysProcAttr.Cloneflags &^= unix.CLONE_NEWNET
	c.start().Report()
	v.edit(post)
	v.awaitEvent(corev1.EventTypeWarning, "ReloadFailed", "hostNetwork")
	n.secret("db", password(v2))
	v.reaches(password(v2))
	v.awaitLag(status.ReloadFailed, "hostNetwork")
}

func TestRequestsThatHangTakeNoTurnFromANeighbour(t *testing.T) {
	n := newNode(t)
	const hanging = 8
	var annotation strings.Builder
	for i := range hanging {
		fmt.Fprintf(&annotation, "- httpPost: {port: 8080, path: /%d}\n", i)
	}
	var open atomic.Int64
	bad := n.running(fromDB(), withReload(annotation.String()))
	bad.run("app").listen("127.0.0.1:8080", func(_ http.ResponseWriter, r *http.Request) {
		open.Add(1)
		<-r.Context().Done()
	})
	c, app := n.pod("neighbour", fromDB(), withReload(hupToApp)).publish().application()
	c.Report()
	n.secret("db", password(v2))
	n.eventually(func(c *assert.CollectT) { assert.EqualValues(c, hanging, open.Load()) })
	n.awaitLoaded(app, v2)
	n.secret("db", password(v3))
	n.awaitLoaded(app, v2, v3)
	assert.Zero(t, n.metric(t, "keymount_reloads_total", "failed"), "no request had to time out first")
	bad.remove()
}

func TestAPodWhoseApplicationHangsIsDeletedAtOnce(t *testing.T) {
	n := newNode(t)
	v := n.running(fromDB(), postTo(8080))
	asked, dropped := make(chan struct{}), make(chan struct{})
	v.run("app").listen("127.0.0.1:8080", func(_ http.ResponseWriter, r *http.Request) {
		close(asked)
		<-r.Context().Done()
		close(dropped)
	})
	n.secret("db", password(v2))
	n.await(asked, "the request")
	n.secret("db", password(v3))
	v.reaches(password(v3))
	v.remove()
	n.await(dropped, "the connection's end")
	n.requireEmpty()
}
