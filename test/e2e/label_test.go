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
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"github.com/keymount/keymount/test/cluster"
)

// editor is a user who has only the edit role, in one namespace.
type editor struct {
	*scene
	home string
}

func (s *scene) editor() editor {
	s.Helper()
	s.kubectl("create", "rolebinding", "developer", "--clusterrole", "edit", "--user", "developer")
	e := editor{s, s.TempDir()}
	s.until(func() error {
		_, err := e.try("kubectl", "auth", "can-i", "create", "deployments")
		return err
	})
	_, err := e.try("kubectl", "create", "role", "r", "--verb", "get", "--resource", "secrets")
	require.ErrorContains(s, err, "forbidden")
	return e
}

// try runs kubectl or helm as the editor, with keymount on the PATH.
func (e editor) try(program string, args ...string) (string, error) {
	as := map[string]string{"kubectl": "--as", "helm": "--kube-as-user"}[program]
	command := []string{"PATH=" + e.home + ":" + os.Getenv("PATH"), "HELM_DATA_HOME=" + e.home, program, as, "developer", "--namespace", e.namespace}
	return cluster.Run(e.Context(), "", "env", append(command, args...)...)
}

func (e editor) run(program string, args ...string) string {
	e.Helper()
	out, err := e.try(program, args...)
	require.NoError(e, err, out)
	return out
}

// tokenReadsNoSecret tries the token that is mounted in the pod on every Secret of its namespace.
func (p *pod) tokenReadsNoSecret() {
	p.Helper()
	config := rest.AnonymousClientConfig(admin.Config)
	config.BearerToken = p.exec("cat", "/var/run/secrets/kubernetes.io/serviceaccount/token")
	client, err := kubernetes.NewForConfig(config)
	require.NoError(p, err)
	secrets, err := admin.CoreV1().Secrets(p.namespace).List(p.Context(), metav1.ListOptions{})
	require.NoError(p, err)
	require.NotEmpty(p, secrets.Items)
	for _, secret := range secrets.Items {
		_, err := client.CoreV1().Secrets(p.namespace).Get(p.Context(), secret.Name, metav1.GetOptions{})
		assert.True(p, apierrors.IsForbidden(err), "%s: %v", secret.Name, err)
	}
}

// chartIsLive checks a release of testdata/ordinary-chart, whose pod is p.
func (p *pod) chartIsLive() {
	p.Helper()
	mount := strings.Fields(p.kubectl("logs", "job/prepare"))
	require.Len(p, mount, 6, "the hook ran its script, which prints its mount")
	assert.Equal(p, cluster.DriverName, mount[0])
	assert.Contains(p, strings.Split(mount[3], ","), "ro")
	assert.NotRegexp(p, "noexec|nosuid|nodev", mount[3], "docs/security.md says which flags a container gets")

	assert.Equal(p, data{"password": "first"}, p.files("/creds"))
	p.secret("db", data{"password": marked("second"), "admin-password": marked("unselected")})
	p.configMap("settings", data{"app.conf": "workers = 16"})
	p.waitFiles("/creds", data{"password": marked("second")})
	p.waitFile("/etc/app.conf", "workers = 16")
	assert.Equal(p, marked("second"), p.readOnNode("creds", "password"))
	p.tokenReadsNoSecret()
}

func TestLabelMakesAnEditorsChartLive(t *testing.T) {
	s := parallel(t)
	s.makeLive()
	s.kubectl("label", "namespace", s.namespace, "pod-security.kubernetes.io/enforce=restricted")
	e := s.editor()
	e.run("helm", "install", "shop", "testdata/ordinary-chart", "--set-string", "reloader=true", "--timeout", cluster.Patience.String())
	live := s.readyWith("app=shop", nil)
	live.chartIsLive()
	assert.NotContains(t, s.kubectl("get", "deployment", "shop", "--output", "yaml"), cluster.DriverName, "Reloader sees the Deployment as it was written")

	s.kubectl("label", "namespace", s.namespace, "keymount.dev/live-")
	s.until(func() error {
		if names := converted(s.admit(strings.Replace(podWith("", "", "v, "+aSecret), "{name: c,", restrictedContainer, 1))); names != "" {
			return fmt.Errorf("still converted: %s", names)
		}
		return nil
	})
	e.run("kubectl", "rollout", "restart", "deployment/shop")
	back := s.readyWith("app=shop", live)
	assert.Equal(t, marked("second"), back.exec("cat", "/creds/password"))
	assert.NoFileExists(t, back.onNode("creds", "password"))
}

const restrictedContainer = "{name: c, securityContext: {runAsNonRoot: true, allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}, seccompProfile: {type: RuntimeDefault}},"

func TestPostRendererMakesAnEditorsReleaseLive(t *testing.T) {
	s := parallel(t)
	e := s.editor()
	plugins, err := buildPlugin()
	require.NoError(t, err)
	require.NoError(t, os.Symlink(filepath.Join(plugins, "kubectl-keymount"), filepath.Join(e.home, "keymount")))
	e.run("helm", "plugin", "install", admin.Path("deploy/helm-plugin"))

	e.run("helm", "install", "shop", "testdata/ordinary-chart", "--no-hooks")
	builtIn := s.readyWith("app=shop", nil)
	e.run("helm", "upgrade", "shop", "testdata/ordinary-chart", "--post-renderer", "keymount", "--timeout", cluster.Patience.String())
	s.readyWith("app=shop", builtIn).chartIsLive()
}

// rollsBack applies a kustomization, changes its generated Secret, and undoes that rollout.
func (s *scene) rollsBack(dir string, apply func()) *pod {
	s.Helper()
	apply()
	first := s.readyWith("app=web", nil)
	s.editFile(dir+"/kustomization.yaml", strings.NewReplacer("first-password", "second-password").Replace)
	apply()
	second := s.readyWith("app=web", first)
	assert.Equal(s, "second-password", second.exec("cat", "/config/db/password"))
	require.NoError(s, admin.WaitGone(s.Context(), s.namespace, first.name))

	s.kubectl("rollout", "undo", "deployment/shop-web")
	back := s.readyWith("app=web", second)
	assert.Equal(s, "first-password", back.exec("cat", "/config/db/password"))
	assert.DirExists(s, back.onNode("config", ""), "the volume is Keymount's")
	return back
}

func (s *scene) copyOf(dir string) string {
	s.Helper()
	copied := s.TempDir()
	require.NoError(s, os.CopyFS(copied, os.DirFS(dir)))
	return copied
}

func TestAnEditorsKustomizationRollsBack(t *testing.T) {
	t.Parallel()
	for name, source := range map[string]string{"label": "testdata/overlay", "example": admin.Path("deploy/examples/kustomize")} {
		t.Run(name, func(t *testing.T) {
			s := parallel(t)
			if name == "label" {
				s.makeLive()
			}
			e, dir := s.editor(), s.copyOf(source)
			s.rollsBack(dir, func() { e.run("kubectl", "apply", "--kustomize", dir) }).tokenReadsNoSecret()
		})
	}
}

func TestGrantsOutliveARollout(t *testing.T) {
	s := parallel(t)
	dir := s.kustomization(`apiVersion: apps/v1
kind: Deployment
metadata: {name: web}
spec:
  selector: {matchLabels: {app: web}}
  template:
    metadata: {labels: {app: web}}
    spec:
      serviceAccountName: app
      automountServiceAccountToken: false
      terminationGracePeriodSeconds: 1
      containers: [{name: c, image: "busybox:1", volumeMounts: [{name: config, mountPath: /config/db}]}]
      volumes: [{name: config, csi: {driver: csi.keymount.dev, readOnly: true, volumeAttributes: {secretName: db}}}]
`)
	s.rollsBack(dir, func() { s.deploy(dir) })
}

func TestAHookGetsItsGrantFirst(t *testing.T) {
	s := parallel(t)
	s.secret("db", data{"password": "p"})
	const job = `apiVersion: batch/v1
kind: Job
metadata:
  name: a-hook
  annotations: {helm.sh/hook: pre-install, helm.sh/hook-delete-policy: hook-succeeded}
spec:
  template:
    spec:
      serviceAccountName: app
      automountServiceAccountToken: false
      restartPolicy: Never
      containers: [{name: c, image: "busybox:1", command: [test, -s, /v/password], volumeMounts: [{name: v, mountPath: /v}]}]
      volumes: [{name: v, csi: {driver: csi.keymount.dev, readOnly: true, volumeAttributes: {secretName: db}}}]
`
	chart := s.copyOf("testdata/ordinary-chart")
	s.editFile(chart+"/templates/app.yaml", func(string) string { return job + s.keymount(job, "rbac", "-f", "-") })
	_, err := admin.Helm(t.Context(), "install", "hook", chart, "--namespace", s.namespace, "--timeout", cluster.Patience.String())
	require.NoError(t, err)
	assert.Empty(t, s.kubectl("get", "roles,rolebindings", "--output", "name"), "the grant goes with its hook")
}
