//go:build e2e

package e2e

import (
	"context"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/keymount/keymount/test/cluster"
)

// reconfigure returns a function that upgrades the release from the values that it
// has now, with more arguments for helm. It does not wait, and returns helm's notes.
// When the test ends, the release is as it was.
func (s *scene) reconfigure() (upgrade func(args ...string) string) {
	s.Helper()
	values := filepath.Join(s.TempDir(), "values.yaml")
	require.NoError(s, os.WriteFile(values, []byte(s.helm("get", "values", cluster.Release, "--output", "yaml")), 0o600))
	s.Cleanup(func() { require.NoError(s, admin.InstallDriver(context.Background(), "--values", values)) })
	return func(args ...string) string {
		s.Helper()
		return s.helm(append([]string{"upgrade", cluster.Release, admin.Path("deploy/chart"), "--values", values}, args...)...)
	}
}

func (s *scene) waitRollout() {
	s.Helper()
	s.kubectl("--namespace", cluster.DriverNamespace, "rollout", "status", "--timeout", cluster.Patience.String(), "daemonset/"+cluster.Release)
}

// proxyToAPIServer serves an HTTP proxy on the node's loopback, which takes only
// this address and leads it to the API server. It counts its tunnels.
func (s *scene) proxyToAPIServer(address string) (url string, tunnels *atomic.Int32) {
	tunnels = new(atomic.Int32)
	proxy := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if !assert.Equal(s, "CONNECT "+address, r.Method+" "+r.Host) {
			return
		}
		server, err := net.Dial("tcp", net.JoinHostPort(strings.TrimPrefix(admin.Config.Host, "https://"), "443"))
		if !assert.NoError(s, err) {
			return
		}
		defer server.Close()
		client, _, err := http.NewResponseController(w).Hijack()
		if !assert.NoError(s, err) {
			return
		}
		defer client.Close()
		tunnels.Add(1)
		_, _ = io.WriteString(client, "HTTP/1.1 200 OK\r\n\r\n")
		go func() { _, _ = io.Copy(client, server) }()
		_, _ = io.Copy(server, client)
	}))
	s.Cleanup(proxy.Close)
	return proxy.URL, tunnels
}

func TestDriverOnTheHostsNetworkBehindAProxy(t *testing.T) {
	s := alone(t)
	// Only the proxy knows that name, and only the host's network reaches the proxy.
	proxy, tunnels := s.proxyToAPIServer("kubernetes:6443")
	s.reconfigure()("--set", "hostNetwork=true,ports.http=19808,ports.status=19809,apiServer.host=kubernetes,apiServer.port=6443",
		"--set", "env[0].name=HTTPS_PROXY,env[0].value="+proxy, "--set", "extraArgs={--memory-budget=100Mi}")
	s.waitRollout()

	s.follows("second", s.start("app", s.database()))
	assert.Positive(t, tunnels.Load())
	assert.Contains(t, s.keymount("", "status"), "fresh")
	metrics, err := admin.CoreV1().Pods(cluster.DriverNamespace).ProxyGet("http", s.driver().Name, "19808", "metrics", nil).DoRaw(t.Context())
	require.NoError(t, err)
	assert.Contains(t, string(metrics), "keymount_budget_limit_bytes 1.048576e+08")
	listeners, err := cluster.Run(t.Context(), "", "ss", "--no-header", "--listening", "--tcp", "--numeric", "sport", "19809")
	require.NoError(t, err)
	assert.Contains(t, listeners, " 127.0.0.1:19809 ", "the status listener stays off the node's other addresses")
}

func TestUpgradeAfterATrustedNamespaceIsDeleted(t *testing.T) {
	s := alone(t)
	const gone = "trusted-and-deleted"
	upgrade, both := s.reconfigure(), "trustedNamespaces={"+gone+","+s.namespace+"}"
	s.kubectl("create", "namespace", gone)
	assert.NotContains(t, upgrade("--set", both), "WARNING")
	s.kubectl("delete", "namespace", gone)
	assert.Regexp(t, "note +"+gone+": listed, but deleted", s.doctor())

	assert.Contains(t, upgrade("--set", both), "the namespace "+gone+" does not exist")
	s.waitRollout()
	assert.NotContains(t, s.helm("get", "manifest", cluster.Release), gone, "whoever takes that name next is not trusted")
	s.follows("first")
	s.follows("second", s.start("app", volume("creds", data{"secretName": "db"})))
}

func TestTheQuotaCoversTheDriversPod(t *testing.T) {
	s := parallel(t)
	s.kubectl("--namespace", cluster.DriverNamespace, "wait", "--timeout", cluster.Patience.String(),
		"--for", "jsonpath={.status.used.pods}=1", "resourcequota/"+cluster.Release)
}
