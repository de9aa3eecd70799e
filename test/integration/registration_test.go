package integration

import (
	"context"
	"net"
	"os"
	"path/filepath"
	"testing"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	registration "k8s.io/kubelet/pkg/apis/pluginregistration/v1"

	"github.com/keymount/keymount/test/harness"
)

// register does what kubelet does when it finds the registration socket.
func (n *node) register() {
	n.t.Helper()
	ctx, cancel := context.WithTimeout(n.t.Context(), harness.Patience)
	defer cancel()
	conn, err := harness.Dial(n.RegistrationSocket())
	require.NoError(n.t, err)
	defer conn.Close()
	client := registration.NewRegistrationClient(conn)

	info, err := client.GetInfo(ctx, &registration.InfoRequest{}, grpc.WaitForReady(true))
	require.NoError(n.t, err)
	require.Equal(n.t, registration.CSIPlugin, info.GetType())
	require.Equal(n.t, harness.DriverName, info.GetName())
	require.Equal(n.t, n.Socket(), info.GetEndpoint())
	require.Contains(n.t, info.GetSupportedVersions(), "1.0.0")
	nodeInfo, err := n.Kubelet.NodeGetInfo(ctx, &csi.NodeGetInfoRequest{})
	require.NoError(n.t, err)
	require.Equal(n.t, harness.NodeName, nodeInfo.GetNodeId())
	_, err = client.NotifyRegistrationStatus(ctx, &registration.RegistrationStatus{PluginRegistered: true})
	require.NoError(n.t, err)
}

// leaveSocket leaves a socket file that nothing listens on.
func leaveSocket(t *testing.T, path string) {
	t.Helper()
	require.NoError(t, os.MkdirAll(filepath.Dir(path), 0o750))
	listener, err := net.ListenUnix("unix", &net.UnixAddr{Name: path})
	require.NoError(t, err)
	listener.SetUnlinkOnClose(false)
	require.NoError(t, listener.Close())
}

func TestIsReadyOnceRegisteredEvenWithoutTheAPIServer(t *testing.T) {
	n := newStoppedNode(t)
	n.API.Down()
	n.start()
	n.awaitMetric(0, "keymount_registered")
	_, err := n.Get("/healthz")
	require.NoError(t, err, "a restart would not make kubelet come")
	_, err = n.Get("/readyz")
	require.ErrorContains(t, err, "503")

	n.register()
	n.awaitMetric(1, "keymount_registered")
	for _, probe := range []string{"/healthz", "/readyz"} {
		n.eventually(func(c *assert.CollectT) {
			_, err := n.Get(probe)
			assert.NoError(c, err)
		})
	}
}

func TestRegistersAgainAfterKubeletRestartsOrTheSocketIsRemoved(t *testing.T) {
	n := newNode(t)
	v := n.running(fromDB())
	n.register()
	n.register()
	for range 2 {
		require.NoError(t, os.Remove(n.RegistrationSocket()))
		n.register()
	}
	n.secret("db", password(v2))
	v.publish().reaches(password(v2))
}

func TestOffersANewSocketAfterKubeletRejectsIt(t *testing.T) {
	n := newNode(t)
	conn, err := harness.Dial(n.RegistrationSocket())
	require.NoError(t, err)
	defer conn.Close()
	// The link keeps the inode's number from being used again.
	rejected := filepath.Join(n.Dir, "rejected.sock")
	n.register()
	require.NoError(t, os.Link(n.RegistrationSocket(), rejected))
	old, err := os.Stat(rejected)
	require.NoError(t, err)

	_, err = registration.NewRegistrationClient(conn).NotifyRegistrationStatus(t.Context(), &registration.RegistrationStatus{Error: "no API server"})
	require.NoError(t, err)
	_, err = n.Get("/readyz")
	require.ErrorContains(t, err, "503")
	_, err = n.Get("/healthz")
	require.NoError(t, err)
	n.eventually(func(c *assert.CollectT) {
		info, err := os.Stat(n.RegistrationSocket())
		require.NoError(c, err)
		assert.False(c, os.SameFile(old, info))
	})
	n.register()
	_, err = n.Get("/readyz")
	assert.NoError(t, err)
}

func TestReplacesStaleSockets(t *testing.T) {
	n := newStoppedNode(t)
	leaveSocket(t, n.Socket())
	leaveSocket(t, n.RegistrationSocket())
	n.start()
	n.register()
}

func TestSocketsAndRecordsAreForRootOnly(t *testing.T) {
	n := newNode(t)
	n.running(fromDB())
	require.Len(t, n.records(), 1)
	for _, path := range append(n.records(), n.Socket(), n.RegistrationSocket(), n.StateDir()) {
		info, err := os.Stat(path)
		require.NoError(t, err)
		assert.Zero(t, info.Mode().Perm()&0o077, "%s has mode %v", path, info.Mode())
		assert.Zero(t, stat(info).Uid, path)
	}
}
