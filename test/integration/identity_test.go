package integration

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/keymount/keymount/test/fakeapi"
	"github.com/keymount/keymount/test/harness"
)

const nodeUser = "system:node:" + harness.NodeName

// kubeletConfig writes a kubeconfig whose server and authority are of no use to the driver.
func kubeletConfig(t *testing.T, dir, user string) (flag string) {
	t.Helper()
	path := filepath.Join(dir, "kubelet.conf")
	require.NoError(t, os.WriteFile(path, fmt.Appendf(nil, `{apiVersion: v1, kind: Config, current-context: c,
 clusters: [{name: c, cluster: {server: "https://127.0.0.1:1", certificate-authority: /absent}}],
 contexts: [{name: c, context: {cluster: c, user: u}}], users: [{name: u, user: %s}]}`, user), 0o600))
	return "--node-kubeconfig=" + path
}

// issueCertificate does what kubelet does: it writes a new file, and moves a link to it.
func (n *node) issueCertificate(dir, name string) (token string) {
	pair, token, err := n.API.Certificate(nodeUser)
	require.NoError(n.t, err)
	require.NoError(n.t, os.WriteFile(filepath.Join(dir, name), pair, 0o600))
	require.NoError(n.t, os.Symlink(filepath.Join(dir, name), filepath.Join(dir, "next")))
	require.NoError(n.t, os.Rename(filepath.Join(dir, "next"), filepath.Join(dir, "current.pem")))
	return token
}

func TestNodeReadsWithARotatingCertificateAndOneWatch(t *testing.T) {
	n, dir := newStoppedNode(t), t.TempDir()
	n.API.Grant(fakeapi.Read(nodeUser, fakeapi.Secrets, "", "")...)
	first := n.issueCertificate(dir, "first.pem")
	n.Flags = []string{kubeletConfig(t, dir, "{client-certificate: current.pem, client-key: current.pem}")}
	n.start()
	n.secret("db", password(v1))
	var volumes []*volume
	for i := range 30 {
		attrs := []attributes{{"from": "source"}, fromDB()}[i%2]
		volumes = append(volumes, n.pod(fmt.Sprint("app-", i), attrs, as(fmt.Sprint("account-", i)), withCompanion("db")).publish())
	}
	require.Equal(t, nodeUser, n.awaitWatches(1)[0].User)
	reach := func(value string) {
		n.secret("db", password(value))
		for _, v := range volumes {
			v.reaches(password(value))
		}
	}
	renders := n.metric(t, "keymount_renders_total")
	require.Empty(t, filter(n.requestsDuring(func() { reach(v2) }), forObject))
	require.Equal(t, renders+2, n.metric(t, "keymount_renders_total"))
	for _, path := range n.records() {
		record, err := os.ReadFile(path)
		require.NoError(t, err)
		require.NotContains(t, string(record), fakeapi.TokenPrefix, "a token that is not needed is not kept")
	}

	n.issueCertificate(dir, "second.pem")
	n.API.ExpireToken(first)
	n.API.EndWatches()
	reach(v3)
	n.crashAndRestart()
	reach(v1)
}

func TestUnusableNodeKubeconfigIsRefusedWithItsFix(t *testing.T) {
	n := newStoppedNode(t)
	for user, says := range map[string]string{
		"{exec: {apiVersion: client.authentication.k8s.io/v1, command: /bin/false}}": "--impersonate-node",
		"{client-certificate: /absent.pem, client-key: /absent.pem}":                 "nodeAccess.directories",
		"{}": "no client certificate",
	} {
		output, err := n.Command("--kubeconfig="+n.Kubeconfig, kubeletConfig(t, t.TempDir(), user)).CombinedOutput()
		require.Error(t, err)
		require.Contains(t, string(output), says)
	}
}
