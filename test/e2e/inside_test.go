//go:build e2e

package e2e

import (
	"bufio"
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"time"

	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/keymount/keymount/test/cluster"
	"github.com/keymount/keymount/test/e2e/observe"
)

// exec runs a command in the pod and returns its output.
func (p *pod) exec(command ...string) string {
	p.Helper()
	out, err := admin.Exec(p.Context(), p.namespace, p.name, command...)
	require.NoError(p, err)
	return out
}

// waitOutput repeats a command in the pod until it prints want.
func (p *pod) waitOutput(want string, command ...string) {
	p.Helper()
	p.until(func() error {
		got, err := admin.Exec(p.Context(), p.namespace, p.name, command...)
		if err == nil && got != want {
			return fmt.Errorf("%q prints %.200q, want %.200q", command, got, want)
		}
		return err
	})
}

// waitFile waits until the pod reads want from a file.
func (p *pod) waitFile(path, want string) {
	p.Helper()
	p.waitOutput(want, "cat", path)
}

// tryTree runs the probe's "visible" or "physical". A walk can fail during an update.
func (p *pod) tryTree(view, dir string) (tree observe.Tree, err error) {
	out, err := admin.Exec(p.Context(), p.namespace, p.name, "probe", view, dir)
	if err == nil {
		err = json.Unmarshal([]byte(out), &tree)
	}
	return tree, err
}

func (p *pod) tree(view, dir string) observe.Tree {
	p.Helper()
	tree, err := p.tryTree(view, dir)
	require.NoError(p, err)
	return tree
}

// files returns what the pod sees in a directory.
func (p *pod) files(dir string) data {
	p.Helper()
	return p.tree("visible", dir).Files()
}

// waitFiles waits until the pod sees exactly these files in a directory.
func (p *pod) waitFiles(dir string, want data) {
	p.Helper()
	p.until(func() error {
		tree, err := p.tryTree("visible", dir)
		if err == nil && !maps.Equal(tree.Files(), want) {
			return fmt.Errorf("%s holds %q, want %q", dir, tree.Files(), want)
		}
		return err
	})
}

// during runs action while the probe loops, watches or holds in the pod, and
// returns what the probe saw.
func during[T any](p *pod, probe []string, action func()) (result T) {
	p.Helper()
	args := []string{"--kubeconfig", admin.Kubeconfig, "exec", "--stdin", "--namespace", p.namespace, p.name, "--", "probe"}
	cmd := exec.CommandContext(p.Context(), "kubectl", append(args, probe...)...)
	cmd.Stderr = p.Output()
	stdin, err := cmd.StdinPipe()
	require.NoError(p, err)
	stdout, err := cmd.StdoutPipe()
	require.NoError(p, err)
	require.NoError(p, cmd.Start())
	out := bufio.NewReader(stdout)
	line, _ := out.ReadString('\n')
	require.Equal(p, "ready\n", line)

	action()

	require.NoError(p, stdin.Close())
	require.NoError(p, json.NewDecoder(out).Decode(&result))
	require.NoError(p, cmd.Wait())
	return result
}

// series is the keys "a" and "b", both with the nth value that a looping reader expects.
func series(n int) data {
	return data{"a": observe.Value(n), "b": observe.Value(n)}
}

// rotate takes a Secret through series(1) to series(last). It waits for each on
// the node, so that the driver cannot fold them into fewer updates.
func (p *pod) rotate(secret, volume string, last int) {
	p.Helper()
	for n := 1; n <= last; n++ {
		p.secret(secret, series(n))
		err := wait.PollUntilContextTimeout(p.Context(), time.Millisecond, cluster.Patience, true, func(context.Context) (bool, error) {
			got, _ := os.ReadFile(p.onNode(volume, "a"))
			return string(got) == observe.Value(n), nil
		})
		require.NoError(p, err, "waiting for version %d", n)
	}
}
