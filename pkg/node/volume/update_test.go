//go:build linux

package volume

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/prometheus/client_golang/prometheus/testutil"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/keymount/keymount/pkg/content/spec"
	"github.com/keymount/keymount/pkg/fault"
	"github.com/keymount/keymount/pkg/node/budget"
	"github.com/keymount/keymount/pkg/node/kube"
	"github.com/keymount/keymount/pkg/node/metrics"
	"github.com/keymount/keymount/pkg/node/record"
	"github.com/keymount/keymount/pkg/node/reload"
	"github.com/keymount/keymount/pkg/node/source"
	"github.com/keymount/keymount/pkg/node/tmpfs"
	"github.com/keymount/keymount/pkg/status"
	"github.com/keymount/keymount/test/fakeapi"
	"github.com/keymount/keymount/test/fakeclock"
	"github.com/keymount/keymount/test/harness"
)

func TestMain(m *testing.M) {
	fakeclock.Prepare()
	os.Exit(harness.IsolateMounts(m.Run))
}

// node is a Manager with real mounts, and an API server, on a fake clock.
type node struct {
	*testing.T
	*Manager
	api *fakeapi.Server
	dir string
}

func onNode(t *testing.T, test func(*node)) {
	t.Helper()
	dir := t.TempDir()
	require.NoError(t, unix.Mount("test", dir, "tmpfs", 0, ""))
	defer func() { require.NoError(t, unix.Unmount(dir, unix.MNT_DETACH)) }()
	synctest.Test(t, func(t *testing.T) {
		api, instruments, memory := fakeapi.InMemory(), metrics.New(), budget.New(256<<20)
		api.Grant(append(fakeapi.Read("driver", fakeapi.Pods, "", ""), fakeapi.Rule{User: "driver", Verb: "create", Resource: fakeapi.Events})...)
		client, err := kube.NewClient(api.Config(api.Token("driver")), kube.NodeAccess{}, instruments.APIRequests)
		require.NoError(t, err)
		mounter, err := tmpfs.NewMounter(spec.DriverName, "")
		require.NoError(t, err)
		records, err := record.Open(filepath.Join(dir, "state"), mounter)
		require.NoError(t, err)
		n := &node{t, NewManager(Config{
			Node: "node-1", Mounter: mounter, Records: records, Budget: memory, Metrics: instruments,
			Objects: source.NewCache(client, memory, instruments.Watches),
			Pods:    source.NewPods(client, memory, "node-1", spec.DriverName),
			Events:  kube.NewEvents(t.Context(), client, spec.DriverName, "node-1"),
		}), api, dir}
		n.Reloads = reload.NewQueue(reload.Config{Follow: reload.Follower(n.Pods), NewCourier: reload.Couriers(nil)})
		go n.Pods.Run(t.Context())
		t.Cleanup(func() {
			api.Close()
			time.Sleep(time.Minute) // The last timers run out.
		})
		defer n.Stop(t.Context())
		test(n)
	})
}

// pass lets time go by, and then lets everything come to rest.
func (*node) pass(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

// set changes a Secret a second after whatever came before.
func (n *node) set(namespace, name string, data map[string]string) {
	n.pass(time.Second)
	n.api.Apply(&corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: name}, StringData: data})
	n.pass(0)
}

func key(value string) map[string]string { return map[string]string{"k": value} }

func grant(namespace, account string) []fakeapi.Rule {
	return fakeapi.Read(fakeapi.ServiceAccount(namespace, account), fakeapi.Secrets, namespace, "")
}

// publish starts a pod with an account of its own name, and attributes given as name, value.
func (n *node) publish(namespace, name string, pairs ...string) *volume {
	n.Helper()
	attributes := map[string]string{}
	for i := 0; i < len(pairs); i += 2 {
		attributes[pairs[i]] = pairs[i+1]
	}
	pod := harness.NewPod(name, attributes)
	pod.Namespace, pod.UID, pod.Spec.NodeName, pod.Spec.ServiceAccountName = namespace, types.UID(namespace+"-"+name), "node-1", name
	n.api.Apply(pod)
	n.api.Grant(grant(namespace, name)...)
	target := filepath.Join(n.dir, string(pod.UID))
	require.NoError(n, n.Publish(n.Context(), Request{
		ID: target, Target: target, Attributes: attributes, Token: n.api.PodToken(pod, time.Now().Add(24*time.Hour)),
		Pod: source.PodRef{Namespace: namespace, Name: name, UID: pod.UID, ServiceAccount: name},
	}))
	return n.volumeAt(target)
}

func (n *node) holds(v *volume, state status.State, want map[string]string) {
	n.Helper()
	got, err := harness.ReadFiles(v.target)
	require.NoError(n, err)
	require.Equal(n, harness.Files(want), got, v.target)
	require.Equal(n, state, v.status().State, v.status().Message)
}

func TestRestartsOfTheAPIServerClearNothingAndARevocationDoes(t *testing.T) {
	onNode(t, func(n *node) {
		var volumes []*volume
		for i := range 40 {
			namespace, name := fmt.Sprint("tenant-", i%4), fmt.Sprint("s", i)
			n.set(namespace, name, key("1"))
			volumes = append(volumes, n.publish(namespace, name, "secretName", name, "onSourceLoss", "clear"))
		}
		for range 10 {
			n.api.Down()
			n.pass(25 * time.Second)
			require.NoError(t, n.api.Heal())
			n.api.Fail(http.StatusForbidden)
			n.pass(3 * time.Second)
			require.NoError(t, n.api.Heal())
			n.pass(15 * time.Second)
		}
		require.EqualValues(t, len(volumes), testutil.ToFloat64(n.Metrics.Writes))

		n.api.Revoke(grant("tenant-0", "s0")...)
		n.pass(time.Minute)
		n.holds(volumes[0], status.Stale, map[string]string{})
		for _, v := range volumes[1:] {
			n.holds(v, status.Fresh, key("1"))
		}
	})
}

func TestReplicasShareARenderUnlessTheirFilesDiffer(t *testing.T) {
	onNode(t, func(n *node) {
		const own = "- secret: {name: db, items: [{key: $(POD_NAME), path: k}]}"
		values := func(tenant, version string) map[string]string {
			all := key(tenant + version)
			for i := range 20 {
				all[fmt.Sprint("own-", i)] = fmt.Sprint(tenant, version, i)
			}
			return all
		}
		var replicas, distinct []*volume
		for _, tenant := range []string{"a", "b"} {
			n.set(tenant, "db", values(tenant, "1"))
			for i := range 20 {
				replicas = append(replicas, n.publish(tenant, fmt.Sprint("replica-", i), "secretName", "db", "items", "[{key: k, path: k}]"))
				distinct = append(distinct, n.publish(tenant, fmt.Sprint("own-", i), "sources", own))
			}
		}
		before := testutil.ToFloat64(n.Metrics.Renders)
		n.set("a", "db", values("a", "2"))
		n.set("b", "db", values("b", "2"))
		require.EqualValues(t, 2+len(distinct), testutil.ToFloat64(n.Metrics.Renders)-before)
		for i := range replicas {
			tenant := replicas[i].podRef.Namespace
			n.holds(replicas[i], status.Fresh, key(tenant+"2"))
			n.holds(distinct[i], status.Fresh, key(fmt.Sprint(tenant, "2", i%20)))
		}
	})
}

func TestUpdateOfTheSameSizeFitsInAFullBudget(t *testing.T) {
	onNode(t, func(n *node) {
		inputs := func(digit string) map[string]string {
			return map[string]string{"k": strings.Repeat(digit, 1000), "template": strings.Repeat("${k}", 1000)}
		}
		n.set("a", "db", inputs("0"))
		v := n.publish("a", "app", "sources", "- file: {path: k, templateFrom: {secretKeyRef: {name: db, key: template}}, envFrom: [{secretRef: {name: db}}]}")
		n.Budget.Claim("greedy").Set(n.Budget.Usage().Limit)
		for _, digit := range []string{"1", "2", "3"} {
			n.set("a", "db", inputs(digit))
			n.holds(v, status.Fresh, key(strings.Repeat(digit, 1_000_000)))
		}
	})
}

func TestPanicInARenderFailsThatVolumeAlone(t *testing.T) {
	onNode(t, func(n *node) {
		n.set("a", "db", key("1"))
		broken, other := n.publish("a", "broken", "secretName", "db", "layout", "plain"), n.publish("a", "other", "secretName", "db")
		// No input is known to cause one, so the parsed volume is damaged instead.
		broken.spec.Sources[0].Object = nil
		n.set("a", "db", key("2"))
		n.holds(other, status.Fresh, key("2"))
		n.holds(broken, status.Stale, key("1"))
		require.Equal(t, string(fault.Internal), broken.status().Reason)
		require.Contains(t, broken.status().Message, "bug at render.")
	})
}
