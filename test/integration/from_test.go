package integration

import (
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/keymount/keymount/test/fakeapi"
	"github.com/keymount/keymount/test/harness"
)

func TestARecoveredVolumeReadsAsTheNodeWithoutItsPod(t *testing.T) {
	n := newStoppedNode(t)
	const user = "system:node:" + harness.NodeName
	kubeconfig := filepath.Join(t.TempDir(), "kubelet.conf")
	require.NoError(t, n.WriteKubeconfig(kubeconfig, "node", user))
	n.API.Grant(fakeapi.Read(user, fakeapi.Secrets, "", "")...)
	n.Flags = []string{"--node-kubeconfig=" + kubeconfig}
	n.start()
	n.secret("db", password(v1))
	volumes := []*volume{
		n.pod("from", attributes{"from": "source"}, as("no-grant"), withCompanion("db")).publish(),
		n.pod("named", fromDB(), as("no-grant"), withCompanion("db")).publish(),
	}

	n.Kill()
	n.secret("db", password(v2))
	for _, v := range volumes {
		n.API.Delete(fakeapi.Pods, v.Pod.Namespace, v.Pod.Name)
	}
	n.start()
	for _, v := range volumes {
		v.reaches(password(v2))
	}
}
