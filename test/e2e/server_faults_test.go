//go:build e2e

package e2e

import (
	"context"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
	corev1 "k8s.io/api/core/v1"

	"github.com/keymount/keymount/test/cluster"
	"github.com/keymount/keymount/test/link"
)

// many creates count Secrets, and returns their names.
func (s *scene) many(count int, value string) (names []string) {
	for i := range count {
		names = append(names, fmt.Sprint("s", i))
		s.secret(names[i], data{"password": marked(value)})
	}
	return names
}

// eachAsVolume gives a pod one volume for each Secret, with its name.
func eachAsVolume(names []string, attributes data) (options []option) {
	for _, name := range names {
		all := data{"secretName": name}
		maps.Copy(all, attributes)
		options = append(options, volume(name, all))
	}
	return options
}

// oneVolumeOf is a volume with a directory for each Secret.
func oneVolumeOf(name string, secrets []string) option {
	var sources strings.Builder
	for _, secret := range secrets {
		fmt.Fprintf(&sources, "- secret: {name: %s, directory: %[1]s}\n", secret)
	}
	return volume(name, data{"sources": sources.String()})
}

// requests counts the driver's requests whose labels match a pattern.
func (d driverPod) requests(labels string) (count int) {
	d.Helper()
	text, err := d.scrape()
	require.NoError(d, err)
	for _, match := range regexp.MustCompile(`(?m)^keymount_api_requests_total\{.*`+labels+`.*\} (\d+)$`).FindAllStringSubmatch(text, -1) {
		n, err := strconv.Atoi(match[len(match)-1])
		require.NoError(d, err)
		count += n
	}
	return count
}

// upgradeDuring changes the chart's values until the test ends.
func (s *scene) upgradeDuring(values ...string) driverPod {
	s.Helper()
	before := filepath.Join(s.TempDir(), "values.yaml")
	require.NoError(s, os.WriteFile(before, []byte(s.helm("get", "values", cluster.Release, "--output", "yaml")), 0o600))
	s.Cleanup(func() { assert.NoError(s, admin.InstallDriver(context.Background(), "--values", before)) })
	require.NoError(s, admin.InstallDriver(s.Context(), "--values", before, "--set", strings.Join(values, ",")))
	return s.driver()
}

func TestTenAPIServerRestartsEmptyNoVolume(t *testing.T) {
	s := alone(t)
	names := s.many(40, "0")
	s.grant(names...)
	p := s.start("app", eachAsVolume(names, data{"onSourceLoss": "clear"})...)
	driver := s.driver()
	// Left running, these would back off and hold up the tests that follow.
	defer s.stop("controller-manager")()
	defer s.stop("scheduler")()
	refused := driver.requests(`code="40[13]"`)
	p.untouchedDuring(names, func() {
		for round := range 10 {
			start := s.stop(cluster.APIServer)
			if round == 0 {
				time.Sleep(25 * time.Second)
			}
			start()
			driver.waitSamples("keymount_stale_seconds 0", "keymount_watches 40")
		}
	})
	t.Logf("the starting server refused %d requests", driver.requests(`code="40[13]"`)-refused)
	s.many(40, "1")
	for _, name := range names {
		p.waitOnNode(name, "password", marked("1"))
	}
}

func TestPausedAPIServerCostsNoRequestAndADeadLinkIsNoticed(t *testing.T) {
	s := alone(t)
	names := s.many(40, "0")
	s.grant(names...)
	p := s.start("app", oneVolumeOf("all", names))
	driver := s.driver()
	driver.waitSamples("keymount_watches 40")
	text, err := os.ReadFile(filepath.Join(admin.Dir, "apiserver.pid"))
	require.NoError(t, err)
	pid, err := strconv.Atoi(strings.TrimSpace(string(text)))
	require.NoError(t, err)

	before := driver.requests(`verb="(list|watch)"`)
	require.NoError(t, unix.Kill(pid, unix.SIGSTOP))
	time.Sleep(4500 * time.Millisecond)
	require.NoError(t, unix.Kill(pid, unix.SIGCONT))
	s.many(40, "1")
	p.waitFile("/all/s39/password", marked("1"))
	assert.Equal(t, before, driver.requests(`verb="(list|watch)"`))

	// Nothing comes back to the driver's pod, not even an acknowledgement.
	route := func(verb string) error {
		_, err := cluster.Run(context.Background(), "", "ip", "rule", verb, "to", driver.Status.PodIP, "ipproto", "tcp", "sport", "443", "blackhole")
		return err
	}
	require.NoError(t, route("add"))
	mend := sync.OnceFunc(func() { assert.NoError(t, route("delete")) })
	defer mend()
	cut := time.Now()
	driver.waitSamples("keymount_watches 0")
	t.Logf("the dead link was noticed after %v", time.Since(cut).Round(100*time.Millisecond))
	s.many(40, "2")
	mend()
	p.waitFile("/all/s39/password", marked("2"))
}

func TestSlowLinksAndBurstsKeepTheirConnections(t *testing.T) {
	s := alone(t)
	network, err := link.Start("10.96.0.1:0", "10.96.0.1:443")
	require.NoError(t, err)
	t.Cleanup(func() { _ = network.Close() })
	driver := s.upgradeDuring("apiServer.host=10.96.0.1", fmt.Sprint("apiServer.port=", network.Port()))
	p := s.start("app", s.database())
	driver.waitSamples("keymount_watches 1")

	connections := network.Connections()
	network.Shape(2200*time.Millisecond, 0)
	time.Sleep(5 * time.Second) // A ping crosses the link meanwhile.
	s.follows("far", p)
	network.Shape(0, 200_000)
	s.follows(strings.Repeat("x", 1<<20-100), p)
	network.Shape(0, 0)
	assert.Equal(t, connections, network.Connections())

	names := s.many(20*64, "0")
	s.grant(append(names, "db")...)
	var volumes []option
	for i, chunk := range slices.Collect(slices.Chunk(names, 64)) {
		volumes = append(volumes, oneVolumeOf(fmt.Sprint("v", i), chunk))
	}
	s.start("burst", volumes...)
	driver.waitSamples("keymount_watches 1281")
	t.Logf("1,280 objects took %d connections", network.Connections()-connections)
	assert.NotContains(t, s.kubectl("get", "events"), "FailedMount")
	assert.Less(t, network.Connections()-connections, 200)
}

const jail = `
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: PriorityLevelConfiguration
metadata: {name: jail}
spec: {type: Limited, limited: {nominalConcurrencyShares: 0, borrowingLimitPercent: 0, limitResponse: {type: Reject}}}
---
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: FlowSchema
metadata: {name: jail}
spec:
  priorityLevelConfiguration: {name: jail}
  matchingPrecedence: 2
  rules:
    - subjects: [{kind: ServiceAccount, serviceAccount: {namespace: %s, name: app}}]
      resourceRules: [{verbs: ["*"], apiGroups: [""], resources: [secrets], namespaces: ["*"]}]
`

func TestThrottledNamespaceThatRefusesEventsDelaysNoOther(t *testing.T) {
	s := alone(t)
	noisy := newScene(t)
	names := noisy.many(64, "0")
	noisy.grant(names...)
	stuck := noisy.start("app", append(eachAsVolume(names[:15], nil), oneVolumeOf("all", names))...)
	p := s.start("app", s.database())
	driver := s.driver()
	noisy.kubectl("create", "quota", "no-events", "--hard=count/events=0")
	for _, name := range names[:15] {
		noisy.kubectl("delete", "secret", name)
	}
	driver.waitSamples(`keymount_stale_volumes{reason="Missing"} 16`)
	s.kubectl("delete", "secret", "db")
	deleted := time.Now()
	p.event("VolumeStale", "Missing")
	t.Logf("beside 16 stale volumes, another namespace's Event took %v", time.Since(deleted).Round(time.Millisecond))

	s.deleteAtEnd("flowschema/jail", "prioritylevelconfiguration/jail")
	require.NoError(t, admin.Apply(t.Context(), "", fmt.Sprintf(jail, noisy.namespace)))
	startControllers, startScheduler := s.stop("controller-manager"), s.stop("scheduler")
	s.stop(cluster.APIServer)()
	back := time.Now()
	s.follows("second", p)
	t.Logf("beside 64 throttled objects, a rotation arrived %v after the API server was ready", time.Since(back).Round(time.Millisecond))
	startControllers()
	startScheduler()
	s.until(func() error {
		if noisy.secret("s63", data{"password": marked(time.Now().String())}); driver.requests(`code="429"`) == 0 {
			return fmt.Errorf("%s is not throttled", noisy.namespace)
		}
		return nil
	})

	s.kubectl("delete", "flowschema/jail")
	noisy.many(64, "1")
	stuck.waitOnNode("all", "s63/password", marked("1"))
}

func TestRestoredEtcdIsFollowedBack(t *testing.T) {
	s := alone(t)
	label := func(p *pod, value string) { s.kubectl("label", "--overwrite", "pod", p.name, "tier="+value) }
	p := s.start("app", s.database(), func(p *corev1.Pod) { p.Labels = data{"tier": "first"} },
		volume("pod", data{"sources": `- downwardAPI: {items: [{path: tier, fieldRef: {fieldPath: "metadata.labels['tier']"}}]}`}))
	shell := func(script string) {
		_, err := cluster.Run(t.Context(), "", "sh", "-ec", script)
		require.NoError(t, err)
	}
	shell("etcdctl snapshot save /run/backup.db")
	for i := range 300 {
		s.follows(fmt.Sprint("lost-", i))
	}
	label(p, "lost")
	p.waitOnNode("pod", "tier", "lost")

	// Every other client must be restarted too, to notice.
	var starts []func()
	for _, component := range []cluster.Component{cluster.Kubelet, "scheduler", "controller-manager", cluster.APIServer, "etcd"} {
		starts = append(starts, s.stop(component))
	}
	shell("rm -r /run/etcd; $(command -v etcdutl || echo etcdctl) snapshot restore /run/backup.db --data-dir /run/etcd; rm /run/backup.db")
	for _, start := range slices.Backward(starts) {
		start()
	}
	p.waitOnNode("pod", "tier", "first")
	p.waitOnNode("creds", "password", marked("first"))
	label(p, "second")
	p.waitFile("/pod/tier", "second")
	s.follows("second", p)
}

func TestRecreatedServiceAccountGetsATrueMessage(t *testing.T) {
	s := parallel(t)
	creds := s.database()
	p := s.start("app", creds)
	s.kubectl("delete", "serviceaccount", account)
	s.serviceAccount(account)
	s.until(func() error {
		s.follows(time.Now().String())
		if events := s.kubectl("get", "events"); !strings.Contains(events, "VolumeStale") {
			return fmt.Errorf("the old token still works:\n%s", events)
		}
		return nil
	})
	p.event("VolumeStale", "Unauthorized", "re-created", "replace the pod")
	p.remove()
	s.follows("second", s.start("app", creds))
}
