// Package integration tests the real driver binary through its socket, with
// real mounts and a fake API server. Every test has a node of its own.
package integration

import (
	"flag"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/keymount/keymount/pkg/status"
	"github.com/keymount/keymount/test/fakeapi"
	"github.com/keymount/keymount/test/harness"
)

func TestMain(m *testing.M) {
	// These tests mostly wait, so the number of cores is the wrong default.
	if err := flag.Set("test.parallel", "16"); err != nil {
		panic(err)
	}
	harness.Main(m)
}

// Secret values. The harness searches for their marker at the end of each test.
const (
	v1 = harness.Marker + "1"
	v2 = harness.Marker + "2"
	v3 = harness.Marker + "3"
)

// quietPeriod is how long a test looks on to see that nothing happens.
const quietPeriod = 1500 * time.Millisecond

type (
	files      = harness.Files
	attributes = map[string]string
)

// password is the usual content of the Secret "db", and of a volume made of it.
func password(value string) files { return files{"password": value} }

// fromDB is the attributes of a volume of the Secret "db", plus pairs of name and value.
func fromDB(pairs ...string) attributes {
	all := attributes{"secretName": "db"}
	for pair := range slices.Chunk(pairs, 2) {
		all[pair[0]] = pair[1]
	}
	return all
}

// node is a harness.Node whose methods fail the test. The default
// ServiceAccount of the default namespace may read every object there.
type node struct {
	*harness.Node
	t *testing.T
}

// newNode makes the test parallel and returns a node with a running driver.
func newNode(t *testing.T, flags ...string) *node {
	t.Helper()
	n := newStoppedNode(t, flags...)
	n.start()
	return n
}

func newStoppedNode(t *testing.T, flags ...string) *node {
	t.Helper()
	t.Parallel()
	n := &node{harness.NewTestNode(t), t}
	n.Flags = flags
	n.openNamespace("default")
	return n
}

func (n *node) openNamespace(namespace string) {
	for _, resource := range []string{fakeapi.Secrets, fakeapi.ConfigMaps} {
		n.API.Grant(fakeapi.Read(fakeapi.ServiceAccount(namespace, "default"), resource, namespace, "")...)
	}
}

func (n *node) start() {
	n.t.Helper()
	require.NoError(n.t, n.Start())
}

func (n *node) crashAndRestart() {
	n.t.Helper()
	n.Kill()
	n.start()
}

func (n *node) heal() {
	n.t.Helper()
	require.NoError(n.t, n.API.Heal())
}

func (n *node) eventually(check func(*assert.CollectT)) {
	n.t.Helper()
	require.EventuallyWithT(n.t, check, harness.Patience, 10*time.Millisecond)
}

func (n *node) await(event <-chan struct{}, what string) {
	n.t.Helper()
	select {
	case <-event:
	case <-time.After(harness.Patience):
		require.FailNow(n.t, "timed out waiting for "+what)
	}
}

// named reads "namespace/name", or a name in the default namespace.
func named(name string) metav1.ObjectMeta {
	if namespace, rest, ok := strings.Cut(name, "/"); ok {
		return metav1.ObjectMeta{Namespace: namespace, Name: rest}
	}
	return metav1.ObjectMeta{Namespace: "default", Name: name}
}

// secret creates or replaces a Secret and returns its version.
func (n *node) secret(name string, data files) string {
	return n.API.Apply(&corev1.Secret{ObjectMeta: named(name), StringData: data})
}

func (n *node) configMap(name string, data files) {
	n.API.Apply(&corev1.ConfigMap{ObjectMeta: named(name), Data: data})
}

func (n *node) deleteSecret(name string) {
	n.API.Delete(fakeapi.Secrets, named(name).Namespace, named(name).Name)
}

// reading is the least grant with which a ServiceAccount reads a Secret.
func reading(account, secret string) []fakeapi.Rule {
	a, s := named(account), named(secret)
	return fakeapi.Read(fakeapi.ServiceAccount(a.Namespace, a.Name), fakeapi.Secrets, s.Namespace, s.Name)
}

func (n *node) metric(t require.TestingT, name string, labels ...string) int {
	metrics, err := n.Metrics()
	require.NoError(t, err)
	return int(metrics.Sum(name, labels...))
}

func (n *node) awaitMetric(want int, name string) {
	n.t.Helper()
	n.eventually(func(c *assert.CollectT) { assert.Equal(c, want, n.metric(c, name), name) })
}

func (n *node) report(t require.TestingT) status.Report {
	report, err := n.Status()
	require.NoError(t, err)
	return report
}

func (n *node) usage(t require.TestingT) harness.Usage {
	usage, err := n.Driver.Usage()
	require.NoError(t, err)
	return usage
}

func forObject(r fakeapi.Request) bool {
	return r.Resource == fakeapi.Secrets || r.Resource == fakeapi.ConfigMaps
}

func objectGet(r fakeapi.Request) bool { return forObject(r) && r.Verb == "get" }

func filter(requests []fakeapi.Request, keep func(fakeapi.Request) bool) []fakeapi.Request {
	return slices.DeleteFunc(requests, func(r fakeapi.Request) bool { return !keep(r) })
}

// awaitWatches waits until the API server holds the watch on pods and count
// watches on objects, and returns the latter.
func (n *node) awaitWatches(count int) (watches []fakeapi.Request) {
	n.t.Helper()
	n.eventually(func(c *assert.CollectT) {
		assert.Len(c, n.API.Watches(), count+1)
		watches = filter(n.API.Watches(), forObject)
		assert.Len(c, watches, count)
	})
	return watches
}

// volumeMounts lists every mount on the node but that of the recovery records.
func (n *node) volumeMounts() (paths []string) {
	mounts, err := n.Mounts()
	require.NoError(n.t, err)
	for _, mount := range mounts {
		if mount.Mountpoint != n.StateDir() {
			paths = append(paths, mount.Mountpoint)
		}
	}
	return paths
}

// records lists the files of the recovery state.
func (n *node) records() (paths []string) {
	entries, err := os.ReadDir(n.StateDir())
	require.NoError(n.t, err)
	for _, entry := range entries {
		paths = append(paths, filepath.Join(n.StateDir(), entry.Name()))
	}
	return paths
}

// requireEmpty checks that nothing of any volume remains.
func (n *node) requireEmpty() {
	n.t.Helper()
	require.Empty(n.t, n.volumeMounts())
	require.Empty(n.t, n.records())
	n.eventually(func(c *assert.CollectT) {
		assert.Empty(c, filter(n.API.Watches(), forObject))
		metrics, err := n.Metrics()
		require.NoError(c, err)
		for _, name := range []string{"volumes", "untracked_volumes", "stale_volumes", "watches", "budget_used_bytes"} {
			assert.Zero(c, metrics.Sum("keymount_"+name), name)
		}
	})
}

// describe lists everything under dir, without following links.
func describe(t require.TestingT, dir string) map[string]string {
	entries := map[string]string{}
	require.NoError(t, filepath.Walk(dir, func(path string, info fs.FileInfo, err error) error {
		var data []byte
		if err == nil && info.Mode().IsRegular() {
			data, err = os.ReadFile(path)
		}
		if err == nil {
			target, _ := os.Readlink(path) // Empty for anything but a link.
			entries[strings.TrimPrefix(path, dir)] = fmt.Sprintf("%v inode %d %s%s", info.Mode(), stat(info).Ino, target, data)
		}
		return err
	}))
	return entries
}

// trust lets the driver's account read the Secrets of a namespace, or of all.
func trust(namespace string) []fakeapi.Rule {
	return fakeapi.Read(harness.DriverUser, fakeapi.Secrets, namespace, "")
}
