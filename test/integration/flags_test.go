package integration

import (
	"bytes"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/keymount/keymount/test/harness"
)

func TestBadCommandLinesAreRefusedBeforeAnythingHappens(t *testing.T) {
	n := newStoppedNode(t)
	// Credentials lie where other programs would pick them up.
	home := filepath.Join(t.TempDir(), ".kube", "config")
	require.NoError(t, n.WriteKubeconfig(home, "home", harness.DriverUser))
	good, missing := "--kubeconfig="+n.Kubeconfig, filepath.Join(n.Dir, "missing")

	for name, c := range map[string]struct{ flags, env, says []string }{
		"no credentials":          {says: []string{"--in-cluster", "--kubeconfig", "KEYMOUNT_KUBECONFIG"}},
		"only KUBECONFIG":         {env: []string{"KUBECONFIG=" + n.Kubeconfig}, says: []string{"KUBECONFIG is set", "ignored"}},
		"both flags":              {flags: []string{"--in-cluster", good}, says: []string{"--in-cluster", "--kubeconfig"}},
		"flag and variable":       {flags: []string{"--in-cluster"}, env: []string{"KEYMOUNT_KUBECONFIG=" + home}, says: []string{"KEYMOUNT_KUBECONFIG"}},
		"two different files":     {flags: []string{good}, env: []string{"KEYMOUNT_KUBECONFIG=" + home}, says: []string{"KEYMOUNT_KUBECONFIG"}},
		"context in the cluster":  {flags: []string{"--in-cluster", "--context=test"}, says: []string{"--context"}},
		"not in a cluster":        {flags: []string{"--in-cluster"}, says: []string{"--in-cluster", "token"}},
		"missing file":            {flags: []string{"--kubeconfig=" + missing}, says: []string{missing}},
		"missing file in a list":  {flags: []string{good + ":" + missing, "--context=test"}, says: []string{missing}},
		"list without a context":  {flags: []string{good + ":" + home}, says: []string{"--context"}},
		"unknown context":         {flags: []string{good, "--context=absent"}, says: []string{"absent"}},
		"no node name":            {flags: []string{good, "--node-name="}, says: []string{"--node-name"}},
		"status on every address": {flags: []string{good, "--status-address=:9809"}, says: []string{"--status-address", "loopback"}},
		"endpoint on the network": {flags: []string{good, "--endpoint=tcp://127.0.0.1:9000"}, says: []string{"-endpoint", "unix://"}},
		"budget without a number": {flags: []string{good, "--memory-budget=lots"}, says: []string{"memory-budget"}},
		"taint with an effect":    {flags: []string{good, "--startup-taint=a/b:NoSchedule"}, says: []string{"key alone"}},
	} {
		var output bytes.Buffer
		cmd := n.Command(c.flags...)
		cmd.Env = append(append(cmd.Env, "HOME="+filepath.Dir(filepath.Dir(home))), c.env...)
		cmd.Stdout, cmd.Stderr = &output, &output
		require.NoError(t, cmd.Start())
		timeout := time.AfterFunc(harness.Patience, func() { _ = cmd.Process.Kill() })
		assert.Error(t, cmd.Wait(), name)
		assert.True(t, timeout.Stop(), "%s: the driver ran", name)
		for _, phrase := range c.says {
			assert.Contains(t, output.String(), phrase, name)
		}
	}
	require.Empty(t, n.API.Requests())
	mounts, err := n.Mounts()
	require.NoError(t, err)
	require.Empty(t, mounts)
}

func TestKubeconfigListFromTheEnvironmentUsesTheNamedContext(t *testing.T) {
	n := newStoppedNode(t)
	other := filepath.Join(t.TempDir(), "other")
	require.NoError(t, n.WriteKubeconfig(other, "other", "someone-else"))
	cmd := n.Command("--context=test")
	cmd.Env = append(cmd.Env, "KEYMOUNT_KUBECONFIG="+other+":"+n.Kubeconfig, "KUBECONFIG="+other)
	require.NoError(t, n.StartCommand(cmd))

	n.running(fromDB()).holds(password(v1))
	for _, request := range n.API.Requests() {
		require.NotEqual(t, "someone-else", request.User)
	}
}
