//go:build e2e

package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/keymount/keymount/test/cluster"
)

// postgresOnThisNode runs the recipe's pods on the machine's own PostgreSQL programs.
// The node has no DNS or kube-proxy, so the server listens on the node's address.
const postgresOnThisNode = `
resources: [app.yaml]
images: [{name: postgres, newName: busybox, newTag: "1"}]
patches:
  - target: {kind: Deployment}
    patch: |
      kind: Deployment
      metadata: {name: any}
      spec:
        template:
          spec:
            securityContext: {runAsUser: 1000}
            hostAliases: [{ip: 10.96.0.1, hostnames: [postgres]}]
            containers:
              - name: app
                env: [{name: PATH, value: "%s:/bin"}]
                volumeMounts:
                  - {name: usr, mountPath: /usr, readOnly: true}
                  - {name: usr, mountPath: /lib, subPath: lib, readOnly: true}
                  - {name: usr, mountPath: /lib64, subPath: lib64, readOnly: true}
            volumes: [{name: usr, hostPath: {path: /usr}}]
  - target: {kind: Deployment, name: postgres}
    patch: |
      - {op: add, path: /spec/template/spec/hostNetwork, value: true}
`

func TestPostgreSQLPasswordRotatesWithNoFailedLogin(t *testing.T) {
	s := parallel(t)
	programs, _ := filepath.Glob("/usr/lib/postgresql/*/bin/initdb")
	require.NotEmpty(t, programs, "Debian's postgresql must be installed")
	dir := t.TempDir()
	require.NoError(t, os.CopyFS(dir, os.DirFS(admin.Path("deploy/examples/postgres"))))
	require.NoError(t, os.WriteFile(filepath.Join(dir, "kustomization.yaml"), fmt.Appendf(nil, postgresOnThisNode, filepath.Dir(programs[0])), 0o600))
	s.kubectl("apply", "--kustomize", dir)
	server, fromFile := s.readyWith("app=postgres", nil), s.readyWith("app=from-file", nil)
	require.FileExists(t, fromFile.onNode("db", "url"), "the label gives it a Keymount volume")
	assert.Empty(t, s.kubectl("get", "roles", "--output", "name"))

	// loggedIn waits until both clients have logged in as a role, later than the log's first bytes.
	loggedIn := func(role string, after int) (log string) {
		s.until(func() error {
			log = s.kubectl("logs", server.name)
			for _, client := range []string{"from-file", "from-env"} {
				if !strings.Contains(log[after:], "authorized: user="+role+" database=shop application_name="+client) {
					return fmt.Errorf("%s has not logged in as %s", client, role)
				}
			}
			return nil
		})
		return log
	}
	loggedIn("app_a", 0)
	plugins, err := buildPlugin()
	require.NoError(t, err)
	developer := s.developer()
	var log string
	for _, roles := range [][]string{{"app_b", "app_a"}, {"app_a", "app_b"}} {
		out, err := cluster.Run(t.Context(), "", "env", "PATH="+plugins+":"+os.Getenv("PATH"), "KUBECONFIG="+developer,
			"sh", filepath.Join(dir, "rotate.sh"), roles[0], roles[1])
		require.NoError(t, err, out)
		log = loggedIn(roles[0], len(s.kubectl("logs", server.name)))
	}
	assert.NotContains(t, log, "authentication failed")
	t.Logf("%d logins, %d failed", strings.Count(log, "application_name=from-"), strings.Count(log, "authentication failed"))
	assert.Equal(t, fromFile.uid, s.readyWith("app=from-file", nil).uid, "only the client that needs it is restarted")

	_, err = admin.Exec(t.Context(), s.namespace, fromFile.name, "psql", "postgresql://app_a:example-password@postgres/shop", "-c", "")
	require.ErrorContains(t, err, "password authentication failed", "the first password is dead")
	s.until(func() error { return expect(s.kubectl("logs", server.name), "authentication failed") })
}
