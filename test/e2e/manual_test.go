//go:build e2e

package e2e

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/keymount/keymount/test/cluster"
)

// examples returns a page's code blocks in one language.
func (s *scene) examples(page, language string, count int) (blocks []string) {
	s.Helper()
	text, err := os.ReadFile(admin.Path(page))
	require.NoError(s, err)
	for _, match := range regexp.MustCompile("(?s)```"+language+"\n(.*?)```").FindAllSubmatch(text, -1) {
		blocks = append(blocks, string(match[1]))
	}
	require.Len(s, blocks, count, "%s has other examples than the test runs", page)
	return blocks
}

// reader is someone at a shell in a copy of the source, on a cluster without Keymount.
type reader struct {
	*scene
	dir string
}

func newReader(t *testing.T) reader {
	t.Helper()
	s := alone(t)
	s.uninstall()
	s.kubectl("delete", "namespace", cluster.DriverNamespace)
	// Whatever a failed test left must go before the release is installed again.
	t.Cleanup(func() {
		_, err := cluster.Run(context.Background(), "", "sh", "-c",
			"kubectl delete deployments,pods,secrets,configmaps,roles,rolebindings --all && "+
				"kubectl delete --ignore-not-found --kustomize "+admin.Path("deploy/plain"))
		assert.NoError(t, err)
	})
	plugins, err := buildPlugin()
	require.NoError(t, err)
	r := reader{sceneIn(t, "default"), t.TempDir()}
	require.NoError(t, os.Symlink(admin.Path("deploy"), filepath.Join(r.dir, "deploy")))
	require.NoError(t, os.Symlink(filepath.Join(plugins, "kubectl-keymount"), filepath.Join(r.dir, "keymount")))
	return r
}

func (r reader) run(script string) string {
	r.Helper()
	out, err := cluster.Run(r.Context(), "", "env", "--chdir", r.dir, "PATH="+r.dir+":"+os.Getenv("PATH"), "REPOSITORY=localhost/keymount",
		"bash", "-euo", "pipefail", "-c", script)
	require.NoError(r, err, out)
	return out
}

// withNodeAccess adds to an install the one value that this release of Kubernetes needs.
func withNodeAccess(script string) string {
	return strings.Replace(script, "helm install ", "helm install --set nodeAccess.kubeconfig="+admin.Dir+"/node.conf ", 1)
}

func TestReadme(t *testing.T) {
	needPolicy(t)
	r := newReader(t)
	r.deleteAtEnd("namespace", "shop")
	// The node has that Dockerfile's image and the command line already, and no registry to push to.
	builds, steps, _ := strings.Cut(r.examples("README.md", "sh", 2)[1], "go install ./cmd/keymount\n")
	require.Contains(t, builds, "docker build")
	r.run(withNodeAccess(steps))
	r.until(func() error {
		if log := r.run("kubectl -n shop logs deployment/hello"); log != "using first\nusing rotated\n" {
			return errors.New("the application printed: " + log)
		}
		return nil
	})
	r.run("keymount doctor")
	assert.Contains(t, r.run("cat deploy/examples/reload/hello.yaml"), r.examples("README.md", "yaml", 1)[0])
}

func TestOperatorsManual(t *testing.T) {
	r := newReader(t)
	operations, migration := r.examples("docs/operations.md", "sh", 7), r.examples("docs/migration.md", "sh", 5)
	install, rotate, upgrade, uninstall := operations[0], operations[1], operations[2], operations[5]+operations[6]
	const settle = "kubectl rollout status deployment/web && until [ $(kubectl get pods -o name | wc -l) = 1 ]; do sleep 0.2; done"
	const password = "kubectl exec deployment/web -- cat /app/creds/db/password"

	assert.Regexp(t, "keymount.dev/live", r.run(withNodeAccess(install)), "the notes say what to do next")
	r.run("kubectl apply -f deploy/examples/migration/before.yaml\n" + settle)
	r.run("keymount migrate -f deploy/examples/migration/before.yaml > app.yaml\n" + migration[1] + settle)
	assert.Contains(t, r.run(rotate), "fresh")
	assert.Equal(t, "the-new-one", r.run(password))
	r.run(upgrade)
	assert.Equal(t, "the-new-one", r.run(password))
	r.run("kubectl create namespace team-a && kubectl create namespace team-b")
	r.deleteAtEnd("namespace", "team-a", "team-b", "--wait=false")
	r.run(strings.Join(r.examples("docs/access.md", "sh", 2), "") + "kubectl rollout status --namespace keymount-system daemonset/keymount")
	assert.Contains(t, r.run("kubectl get roles --namespace team-b"), "keymount-trusted")
	r.run(migration[2] + settle)
	assert.NotContains(t, r.run(uninstall), "web")
	assert.Equal(t, "the-new-one", r.run(password), "moving back must not undo the rotation")
}

func TestPlainManifestsServeARestrictedPod(t *testing.T) {
	r := newReader(t)
	r.run("kubectl apply -k deploy/plain")
	s := newScene(t)
	s.kubectl("label", "namespace", s.namespace, "pod-security.kubernetes.io/enforce=restricted")
	s.follows("second", s.start("app", s.database(), restricted))
}
