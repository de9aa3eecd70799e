//go:build e2e

package e2e

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"

	"github.com/keymount/keymount/test/cluster"
	"github.com/keymount/keymount/test/e2e/observe"
)

// buildPlugin returns a directory that holds the command line as kubectl's plugin.
var buildPlugin = sync.OnceValues(func() (string, error) {
	dir := filepath.Join(admin.Dir, "plugins")
	_, err := cluster.Run(context.Background(), "", "go", "build", "-o", filepath.Join(dir, "kubectl-keymount"), admin.Path("cmd/keymount"))
	return dir, err
})

// tryKeymount runs "kubectl keymount". A failure's error holds the exit code and standard error.
func (s *scene) tryKeymount(stdin string, args ...string) (string, error) {
	dir, err := buildPlugin()
	if err != nil {
		return "", err
	}
	command := []string{"PATH=" + dir + ":" + os.Getenv("PATH"), "KUBECONFIG=" + admin.Kubeconfig, "kubectl", "keymount"}
	out, err := cluster.Run(s.Context(), stdin, "env", append(command, args...)...)
	assert.NoError(s, leaks.In("the output of keymount", fmt.Append(nil, out, err)))
	return out, err
}

// keymount runs a command in the scene's namespace.
func (s *scene) keymount(stdin string, args ...string) string {
	s.Helper()
	out, err := s.tryKeymount(stdin, append(args, "-n", s.namespace)...)
	require.NoError(s, err, out)
	return out
}

// pipe is "kubectl VERB -f -", for objects of any namespace.
func (s *scene) pipe(verb, manifests string) {
	s.Helper()
	_, err := cluster.Run(s.Context(), manifests, "kubectl", "--kubeconfig", admin.Kubeconfig, verb, "--filename", "-")
	require.NoError(s, err)
}

// readyWith waits for a ready pod, other than old, that matches a label selector.
func (s *scene) readyWith(selector string, old *pod) (found *pod) {
	s.Helper()
	s.until(func() error {
		pods, err := admin.CoreV1().Pods(s.namespace).List(s.Context(), metav1.ListOptions{LabelSelector: selector})
		if err != nil {
			return err
		}
		for _, p := range pods.Items {
			if cluster.Ready(&p) && (old == nil || p.UID != old.uid) {
				found = &pod{s, p.Name, p.UID}
				return nil
			}
		}
		return fmt.Errorf("no new pod with %s is ready", selector)
	})
	return found
}

func TestRenderOfAHelmChartEqualsTheCluster(t *testing.T) {
	s := parallel(t)
	manifests, err := admin.Helm(t.Context(), "template", "shop", "testdata/app-chart", "--namespace", s.namespace)
	require.NoError(t, err)
	s.pipe("apply", s.keymount(manifests, "rbac", "-f", "-"))
	require.NoError(t, admin.Apply(t.Context(), s.namespace, manifests))

	dir := t.TempDir()
	printed := s.keymount(manifests, "render", "-f", "-", "-o", dir)
	written, err := observe.Physical(dir)
	require.NoError(t, err)
	p := s.ready("shop")
	mounted := p.tree("visible", "/config")
	assert.Equal(t, mounted.Files(), written.Files())
	assert.Equal(t, "0123 #x", mounted.Files()["db/password"])

	want := []string{strings.TrimSpace(p.exec("stat", "-c", "%04a %u:%g - ./", "/config"))}
	for path, entry := range mounted {
		if entry.Type.IsDir() {
			want = append(want, entry.Perm+" - "+path+"/")
		} else {
			want = append(want, fmt.Sprint(entry.Perm, " ", len(entry.Data), " ", path))
		}
	}
	var got []string
	for line := range strings.Lines(printed) {
		got = append(got, strings.Join(strings.Fields(line), " "))
	}
	assert.ElementsMatch(t, want, got[2:])
}

func TestRBACIsEnoughAndAllOfItIsNeeded(t *testing.T) {
	s := parallel(t)
	shared := newScene(t)
	s.configMap("settings", data{"host": "db"})
	shared.secret("tls", data{"key": marked("key")})

	// Each pod has an account of its own, and lacks one of the four objects. The last lacks none.
	const objects = 4
	var pods []*pod
	for lacking := range objects + 1 {
		name := "app-" + strconv.Itoa(lacking)
		s.serviceAccount(name)
		p := corev1.Pod{TypeMeta: metav1.TypeMeta{Kind: "Pod"}, ObjectMeta: named(name)}
		p.Spec.Containers = []corev1.Container{{}}
		mounts := volume("v", data{"sources": "[configMap: {name: settings}, secret: {name: tls, namespace: " + shared.namespace + "}]"})
		runsAs := func(p *corev1.Pod) { p.Spec.ServiceAccountName, p.Spec.AutomountServiceAccountToken = name, new(false) }
		mounts(&p)
		runsAs(&p)
		manifest, err := yaml.Marshal(p)
		require.NoError(t, err)
		grants := strings.Split(s.keymount(string(manifest), "rbac", "-f", "-"), "---\n")[1:]
		require.Len(t, grants, objects)
		if lacking < objects {
			grants[lacking] = ""
		}
		s.pipe("apply", strings.Join(grants, "---\n"))
		pods = append(pods, s.create(name, mounts, runsAs))
	}
	for _, p := range pods[:objects] {
		p.event("FailedMount", "PermissionDenied")
	}
	p := s.ready(pods[objects].name)
	shared.secret("tls", data{"key": marked("rotated")})
	p.waitFiles("/v", data{"host": "db", "key": marked("rotated")})
}

func TestMigratedWorkloadSeesTheSameFiles(t *testing.T) {
	s := parallel(t)
	before := admin.Path("deploy/examples/migration/before.yaml")
	view := func(p *pod) string {
		return p.exec("sh", "-c", `for f in $(find -L /app -type f ! -path '*/..*' | sort); do stat -Lc '%n %a %u:%g' $f; cat $f; done`)
	}
	s.kubectl("apply", "--filename", before)
	builtIn := s.readyWith("app=web", nil)
	want := view(builtIn)
	require.Contains(t, want, "/app/creds/db/password 440 0:2000\nfirst-password")

	after := s.keymount("", "migrate", "-f", before)
	assert.Empty(t, s.keymount(after, "rbac", "-f", "-"))
	require.NoError(t, admin.Apply(t.Context(), s.namespace, after))
	migrated := s.readyWith("app=web", builtIn)
	assert.FileExists(t, migrated.onNode("all", "username"))
	assert.Equal(t, want, view(migrated))
	migrated.tokenReadsNoSecret()
	s.kubectl("rollout", "status", "deployment/web")
	s.configMap("settings", data{"app.conf": "live"})
	migrated.waitFile("/app/app.conf", "live")

	s.kubectl("apply", "--filename", before)
	s.kubectl("rollout", "status", "deployment/web")
	assert.Equal(t, want, view(s.readyWith("app=web", migrated)), "after moving back")
}

// waitInBackground starts "keymount wait --files-only", and returns a channel for its result.
func (s *scene) waitInBackground(object string) <-chan error {
	done := make(chan error, 1)
	go func() {
		_, err := s.tryKeymount("", "wait", object, "--files-only", "-n", s.namespace)
		done <- err
	}()
	return done
}

func (p *pod) readOnNode(volume, file string) string {
	p.Helper()
	content, err := os.ReadFile(p.onNode(volume, file))
	require.NoError(p, err)
	return string(content)
}

func TestStatusAndWait(t *testing.T) {
	s := parallel(t)
	s.secret("db", data{"password": marked("first")})
	s.secret("unused", nil)
	s.grant("db")
	p := s.start("app", volume("live", data{"secretName": "db", "items": "[{key: password, path: password}]"}),
		mount("live", "password", "/etc/password"), volume("frozen", data{"secretName": "db", "refresh": "false"}))

	version := s.kubectl("get", "secret", "db", "--output", "jsonpath={.metadata.resourceVersion}")
	assert.Regexp(t, `(?m)^app +frozen +node1 +frozen .*\napp +live +node1 +fresh +secret/db@`+version+"$", s.keymount("", "status"))
	assert.Contains(t, s.keymount("", "wait", "secret/unused"), "No pod holds")
	_, err := s.tryKeymount("", "wait", "secret/bd", "-n", s.namespace)
	require.ErrorContains(t, err, `exit status 2: error: reading Secret`)

	// A reader that holds the subPath open keeps the old bytes there for 2 s.
	held, err := os.Open(p.onNode("live", "password"))
	require.NoError(t, err)
	s.secret("db", data{"password": marked("second")})
	assert.Contains(t, s.keymount("", "wait", "secret/db", "--files-only"), "1 volume current, 0 behind, 1 frozen")
	assert.Equal(t, marked("second"), p.readOnNode("live", "password"))
	require.NoError(t, held.Close())

	s.kubectl("label", "secret", "db", "changes=no-file")
	s.keymount("", "wait", "secret/db", "--files-only")

	s.secret("db", data{"renamed": marked("third")})
	p.event("VolumeStale")
	out, err := s.tryKeymount("", "wait", "secret/db", "-n", s.namespace, "--timeout", "1s")
	require.ErrorContains(t, err, "exit status 1")
	assert.Regexp(t, `app +live +node1 +behind +stale \(Missing\).*no key "password"`, out)
	out, err = s.tryKeymount("", "status", "-n", s.namespace, "-o", "json")
	require.ErrorContains(t, err, `volume "live" is stale`)
	var report struct{ Volumes []struct{ Reason string } }
	require.NoError(t, json.Unmarshal([]byte(out), &report))
	assert.Equal(t, "Missing", report.Volumes[1].Reason)

	done := s.waitInBackground("secret/db")
	s.secret("db", data{"password": marked("fourth")})
	require.NoError(t, <-done)
	assert.Equal(t, marked("fourth"), p.readOnNode("live", "password"))
}

func TestWaitForANodePublishSecret(t *testing.T) {
	s := parallel(t)
	s.secret("token", data{"token": marked("first")})
	p := s.start("app", volume("v", data{"sources": "[nodePublishSecret: {}]"}), func(p *corev1.Pod) {
		p.Spec.Volumes[0].CSI.NodePublishSecretRef = &corev1.LocalObjectReference{Name: "token"}
	})
	s.secret("token", data{"token": marked("second")})
	out, err := s.tryKeymount("", "wait", "secret/token", "-n", s.namespace, "--timeout", "0")
	require.ErrorContains(t, err, "exit status 1")
	assert.Contains(t, out, "waiting for kubelet")

	done := s.waitInBackground("secret/token")
	s.until(func() error {
		if p.sync(); len(done) == 0 {
			return errors.New("wait has not returned")
		}
		return nil
	})
	require.NoError(t, <-done)
	assert.Equal(t, marked("second"), p.readOnNode("v", "token"))
}

func TestWaitNamesNodesThatDoNotAnswer(t *testing.T) {
	s := alone(t)
	s.secret("db", nil)
	s.deleteAtEnd("pod", "stranded", "--force")
	s.create("stranded", volume("v", data{"secretName": "db"}), func(p *corev1.Pod) { p.Spec.NodeName = "node2" })
	require.NoError(t, admin.Stop(t.Context(), cluster.Kubelet))
	t.Cleanup(func() {
		require.NoError(t, admin.Start(context.Background(), cluster.Kubelet))
		_, err := admin.DriverPod(context.Background())
		require.NoError(t, err)
	})

	out, err := s.tryKeymount("", "wait", "secret/db", "-n", s.namespace, "--timeout", "0")
	require.ErrorContains(t, err, "exit status 1")
	assert.Regexp(t, `node1 +behind +driver pod \S+ does not answer`, out)
	assert.Regexp(t, `node2 +behind +.*no driver pod`, out)
}
