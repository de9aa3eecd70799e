//go:build e2e

package e2e

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/keymount/keymount/test/cluster"
	"github.com/keymount/keymount/test/e2e/observe"
)

// What the tests of faults share. Most of it works without kubelet or the API server.

const (
	pluginDir          = cluster.KubeletDir + "/plugins/" + cluster.DriverName
	registrationSocket = cluster.KubeletDir + "/plugins_registry/" + cluster.DriverName + "-reg.sock"
)

// stop kills a component, and returns the function that starts it again. A test
// that fails in between still leaves it running.
func (s *scene) stop(component cluster.Component) (start func()) {
	s.Helper()
	start = func() { require.NoError(s, admin.Start(context.Background(), component)) }
	s.Cleanup(start)
	require.NoError(s, admin.Stop(s.Context(), component))
	return start
}

func (s *scene) helm(args ...string) string {
	s.Helper()
	out, err := admin.Helm(s.Context(), append([]string{"--namespace", cluster.DriverNamespace}, args...)...)
	require.NoError(s, err)
	return out
}

// tasks runs one of containerd's commands for the processes of containers.
func tasks(ctx context.Context, args ...string) (string, error) {
	return cluster.Run(ctx, "", "ctr", append([]string{"--namespace", "k8s.io", "tasks"}, args...)...)
}

// driverPod is the driver's pod as it was when the test asked.
type driverPod struct {
	*scene
	*corev1.Pod
}

func (s *scene) driver() driverPod {
	s.Helper()
	found, err := admin.DriverPod(s.Context())
	require.NoError(s, err)
	return driverPod{s, found}
}

func (d driverPod) container() string {
	return strings.TrimPrefix(d.Status.ContainerStatuses[0].ContainerID, "containerd://")
}

func (d driverPod) kill() {
	d.Helper()
	_, err := tasks(d.Context(), "kill", "--signal", "KILL", d.container())
	require.NoError(d, err)
}

// successor waits until another container is the driver.
func (d driverPod) successor() (next driverPod) {
	d.Helper()
	d.until(func() error {
		if next = d.driver(); next.container() == d.container() {
			return fmt.Errorf("the container %s is still the driver", d.container())
		}
		return nil
	})
	return next
}

// started is the time of the driver's first log line.
func (d driverPod) started() time.Time {
	d.Helper()
	options := &corev1.PodLogOptions{Timestamps: true, LimitBytes: new(int64(100))}
	log, err := admin.CoreV1().Pods(d.Namespace).GetLogs(d.Pod.Name, options).DoRaw(d.Context())
	require.NoError(d, err)
	stamp, _, _ := strings.Cut(string(log), " ")
	started, err := time.Parse(time.RFC3339Nano, stamp)
	require.NoError(d, err)
	return started
}

// scrape asks the pod itself for its metrics, as Prometheus does.
func (d driverPod) scrape() (string, error) {
	client := http.Client{Transport: &http.Transport{DisableKeepAlives: true}, Timeout: 10 * time.Second}
	response, err := client.Get("http://" + d.Status.PodIP + ":9808/metrics")
	if err != nil {
		return "", err
	}
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	return string(text), err
}

// waitSamples waits until the driver's metrics have all these lines at once.
func (d driverPod) waitSamples(samples ...string) {
	d.Helper()
	d.until(func() error {
		text, err := d.scrape()
		for _, sample := range samples {
			if err == nil && !strings.Contains(text, "\n"+sample+"\n") {
				return fmt.Errorf("the driver's metrics lack %s", sample)
			}
		}
		return err
	})
}

// republishGate is a Secret that kubelet must read before it can publish a gated pod's volumes.
const republishGate = "gate"

// startUnrepublished starts a pod that gets no republish, and so no new token,
// until the Secret republishGate is created again.
func (s *scene) startUnrepublished(name string, options ...option) *pod {
	s.Helper()
	s.secret(republishGate, nil)
	p := s.start(name, append(options, func(p *corev1.Pod) {
		p.Spec = *p.Spec.DeepCopy() // Other pods may share its volumes.
		for _, v := range p.Spec.Volumes {
			v.CSI.NodePublishSecretRef = &corev1.LocalObjectReference{Name: republishGate}
		}
	})...)
	s.kubectl("delete", "secret", republishGate)
	p.sync()
	p.event("FailedMount", republishGate)
	return p
}

// waitOnNode waits until a file of a volume holds want, and returns when it was written.
func (p *pod) waitOnNode(volume, file, want string) time.Time {
	p.Helper()
	err := wait.PollUntilContextTimeout(p.Context(), 5*time.Millisecond, cluster.Patience, true, func(context.Context) (bool, error) {
		got, _ := os.ReadFile(p.onNode(volume, file))
		return string(got) == want, nil
	})
	require.NoError(p, err, "waiting for %s/%s to hold %.50q", volume, file, want)
	info, err := os.Stat(p.onNode(volume, file))
	require.NoError(p, err)
	return info.ModTime()
}

// untouchedDuring checks that nothing at all is done to the volumes while action runs.
func (p *pod) untouchedDuring(volumes []string, action func()) {
	p.Helper()
	var paths []string
	for _, name := range volumes {
		// The last update's old generation goes a moment after its swap.
		p.until(func() error {
			generations, err := filepath.Glob(p.onNode(name, "..[0-9]*"))
			if len(generations) > 1 {
				return fmt.Errorf("%s has the generations %s", name, generations)
			}
			return err
		})
		paths = append(paths, p.onNode(name, ""), p.onNode(name, "..data"))
	}
	events, err := observe.Watch(action, paths...)
	require.NoError(p, err)
	assert.Empty(p, events, "inotify events in %s", volumes)
}

// follows rotates the Secret "db" and waits for the password in each pod's volume "creds".
func (s *scene) follows(value string, pods ...*pod) {
	s.Helper()
	s.secret("db", data{"password": marked(value)})
	for _, p := range pods {
		p.waitOnNode("creds", "password", marked(value))
	}
}

// database creates and grants the Secret "db", and returns the volume "creds" of it.
func (s *scene) database() option {
	s.Helper()
	s.follows("first")
	s.grant("db")
	return volume("creds", data{"secretName": "db"})
}

func (p *pod) assertNeverRestarted() {
	p.Helper()
	found, err := admin.WaitReady(p.Context(), p.namespace, p.name)
	require.NoError(p, err)
	assert.Equal(p, p.uid, found.UID)
	assert.Zero(p, found.Status.ContainerStatuses[0].RestartCount)
}

// forceDelete removes the pod from the API server without waiting for kubelet.
func (p *pod) forceDelete() {
	p.Helper()
	require.NoError(p, admin.CoreV1().Pods(p.namespace).Delete(p.Context(), p.name, *metav1.NewDeleteOptions(0)))
}

func (p *pod) waitUnmounted() {
	p.Helper()
	p.until(func() error {
		if left := p.mounts(); len(left) > 0 {
			return fmt.Errorf("still mounted: %s", left)
		}
		return nil
	})
}
