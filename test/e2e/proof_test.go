//go:build e2e

package e2e

import (
	"errors"
	"fmt"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/keymount/keymount/pkg/status"
	"github.com/keymount/keymount/test/cluster"
)

// developer returns the kubeconfig of a user who has only the edit role in the scene's namespace.
func (s *scene) developer() string {
	s.Helper()
	s.serviceAccount("developer")
	s.kubectl("create", "rolebinding", "developer", "--clusterrole", "edit", "--serviceaccount", s.namespace+":developer")
	s.waitAccess(s.namespace, "developer", "any", true)
	config, err := clientcmd.LoadFromFile(admin.Kubeconfig)
	require.NoError(s, err)
	current := config.Contexts[config.CurrentContext]
	current.Namespace, config.AuthInfos[current.AuthInfo].Token = s.namespace, strings.TrimSpace(s.kubectl("create", "token", "developer"))
	file := filepath.Join(s.TempDir(), "kubeconfig")
	require.NoError(s, clientcmd.WriteToFile(*config, file))
	return file
}

// expect is an error unless text matches the pattern.
func expect(text, pattern string) error {
	if !regexp.MustCompile(pattern).MatchString(text) {
		return fmt.Errorf("no match for %q in %q", pattern, text)
	}
	return nil
}

// behind runs a wait that looks once and must exit 1, and returns all that it wrote.
func (s *scene) behind(args ...string) string {
	s.Helper()
	out, err := s.tryKeymount("", append([]string{"wait", "-n", s.namespace, "--timeout", "0"}, args...)...)
	require.ErrorContains(s, err, "exit status 1", out)
	return out + err.Error()
}

// envFrom takes no marked Secret, since the runtime keeps the environment on disk.
func envFrom(secret string) option {
	return func(p *corev1.Pod) {
		p.Spec.Containers[0].EnvFrom = []corev1.EnvFromSource{{SecretRef: &corev1.SecretEnvSource{LocalObjectReference: corev1.LocalObjectReference{Name: secret}}}}
	}
}

func TestWaitNamesWhatKubeletGaveTheOldValue(t *testing.T) {
	s := parallel(t)
	s.secret("db", data{"password": "first", "spare": "key"})
	s.grant("db")
	builtIn := corev1.VolumeSource{Secret: &corev1.SecretVolumeSource{SecretName: "db"}}
	s.create("converted", volume("v", data{"from": "companion"}), func(p *corev1.Pod) {
		p.Spec.Volumes = append(p.Spec.Volumes, corev1.Volume{Name: "companion", VolumeSource: builtIn})
	})
	old := s.start("old", envFrom("db"), anyVolume("plain", builtIn), volume("frozen", data{"secretName": "db", "refresh": "false"}))
	s.ready("converted")
	assert.Contains(t, s.keymount("", "wait", "secret/db"), "3 volumes and 1 container current, 0 behind")
	assert.Regexp(t, `converted +v +node1 +fresh +secret/db@\d+`, s.keymount("", "status"))

	// Removing a key leaves no time in managedFields, and the next pod is made within the second.
	s.secret("db", data{"password": "first"})
	s.start("new", envFrom("db"))
	assert.Contains(t, s.keymount("", "wait", "secret/db", "--files-only"), "1 volume current, 0 behind, 1 frozen")
	out := s.behind("secret/db")
	assert.Regexp(t, `old +<none> +node1 +behind +container "app" took Secret "\S+/db" by envFrom before it changed; replace the pod`, out)
	assert.Regexp(t, `old +plain +node1 +behind +the built-in volume took`, out)
	assert.Regexp(t, `old +frozen +node1 +behind +frozen, and holds version \d+`, out)
	assert.Contains(t, out, "1 volume and 1 container current, 3 behind")

	old.remove()
	s.keymount("", "wait", "secret/db")
}

const restartable = `
apiVersion: apps/v1
kind: %s
metadata: {name: %[2]s}
spec:
  selector: {matchLabels: {app: %[2]s}}
  template:
    metadata: {labels: {app: %[2]s}}
    spec:
      serviceAccountName: app
      terminationGracePeriodSeconds: 1
      containers: [{name: app, image: "busybox:1", %s}]
      volumes: [{name: v, csi: {driver: csi.keymount.dev, readOnly: true, volumeAttributes: {secretName: db, refresh: "false"}}}]
---`

func TestRestartRollsEveryKindOfWorkload(t *testing.T) {
	s := parallel(t)
	s.secret("db", data{"password": "first"})
	s.configMap("settings", data{"level": "info"})
	s.grant("db")
	require.NoError(t, admin.Apply(t.Context(), s.namespace,
		fmt.Sprintf(restartable, "Deployment", "web", "envFrom: [secretRef: {name: db}]")+
			fmt.Sprintf(restartable, "StatefulSet", "store", "volumeMounts: [{name: v, mountPath: /v}]")+
			fmt.Sprintf(restartable, "DaemonSet", "agent", "envFrom: [configMapRef: {name: settings}]")))
	for _, app := range []string{"web", "store", "agent"} {
		s.readyWith("app="+app, nil)
	}
	s.secret("db", data{"password": "second"})
	s.configMap("settings", data{"level": "debug"})
	s.kubectl("rollout", "pause", "deployment/web")
	assert.Regexp(t, `web-\S+ .* cannot be restarted: it is paused`, s.behind("secret/db", "--restart"))
	s.kubectl("rollout", "resume", "deployment/web")

	s.keymount("", "wait", "secret/db", "configmap/settings", "--restart", "--kubeconfig", s.developer())
	assert.Equal(t, "second\n", s.kubectl("exec", "deployment/web", "--", "sh", "-c", "echo $password"))
	assert.Equal(t, "second", s.kubectl("exec", "store-0", "--", "cat", "/v/password"))
	assert.Equal(t, "debug\n", s.kubectl("exec", "daemonset/agent", "--", "sh", "-c", "echo $level"))
	assert.NotContains(t, s.keymount("", "wait", "secret/db", "configmap/settings", "--restart", "-o", "json"), "restarted")
}

func TestStatusAndWaitWithOnlyTheEditRole(t *testing.T) {
	s, neighbour := parallel(t), newScene(t)
	s.secret("db", data{"password": marked("first")})
	s.grant("db")
	neighbour.secret("db", data{"password": marked("theirs")})
	neighbour.grant("db")
	password := volume("v", data{"secretName": "db", "items": "[{key: password, path: password}]"})
	neighbour.create("theirs", password)
	p := s.start("mine", password, volume("about", data{"sources": "[downwardAPI: {items: [{path: all, fieldRef: {fieldPath: metadata.annotations}}]}]"}))
	theirs := neighbour.ready("theirs")
	neighbour.secret("db", nil)
	theirs.event("VolumeStale")
	generation := p.exec("readlink", "/about/..data")
	as := "--kubeconfig=" + s.developer()

	// Nobody has asked, so the rotation writes nothing.
	answers, err := admin.CoreV1().Events(s.namespace).Watch(t.Context(), metav1.ListOptions{FieldSelector: "source=" + cluster.DriverName})
	require.NoError(t, err)
	defer answers.Stop()
	s.secret("db", data{"password": marked("second")})
	p.waitFile("/v/password", marked("second"))
	s.keymount("", "wait", "secret/db")
	assert.Empty(t, s.kubectl("get", "events", "--field-selector", "source="+cluster.DriverName, "--output", "name"))

	var users errgroup.Group
	for range 4 {
		users.Go(func() error {
			out, err := s.tryKeymount("", "status", as, "--request-timeout", cluster.Patience.String())
			return errors.Join(err, expect(out, `^POD.*\nmine +about +node1 +fresh +<none>\nmine +v +node1 +fresh +secret/db@\d+\n$`))
		})
	}
	require.NoError(t, users.Wait(), "several may ask at once")
	answer := (<-answers.ResultChan()).Object.(*corev1.Event)
	assert.Equal(t, status.AnswerReason, answer.Reason)
	assert.NotContains(t, answer.String(), neighbour.namespace)
	assert.Contains(t, s.keymount("", "wait", "secret/db", "-o", "json", as), `"onlyNamespace": "`+s.namespace+`"`)

	s.secret("db", nil)
	p.event("VolumeStale")
	out := s.behind("secret/db", as)
	assert.Regexp(t, `mine +v +node1 +behind +stale \(Missing\)`, out)
	assert.Contains(t, out, fmt.Sprintf("Looked at namespace %q only", s.namespace))
	assert.NotContains(t, out, "theirs")
	for _, beyond := range []string{"--all-namespaces", "--namespace=" + neighbour.namespace} {
		_, err = s.tryKeymount("", "status", as, beyond)
		assert.ErrorContains(t, err, "exit status 2")
	}

	assert.NotContains(t, s.kubectl("get", "pod", p.name, "--output", "jsonpath={.metadata.annotations}"), status.AskAnnotation, "the ask is withdrawn")
	assert.Equal(t, generation, p.exec("readlink", "/about/..data"), "an ask changes no file, so it causes no reload")
	_, err = admin.Kubectl(t.Context(), "auth", "can-i", "patch", "pods", "--namespace", s.namespace, "--as", "system:serviceaccount:keymount-system:keymount")
	assert.ErrorContains(t, err, "exit status 1", "the driver cannot write pods")

	if _, err := admin.AdmissionregistrationV1().ValidatingAdmissionPolicies().List(t.Context(), metav1.ListOptions{}); !apierrors.IsNotFound(err) { // From 1.30.
		answer.ObjectMeta = metav1.ObjectMeta{Name: "copy", Annotations: answer.Annotations}
		_, err = admin.CoreV1().Events(s.namespace).Create(t.Context(), answer, metav1.CreateOptions{})
		assert.ErrorContains(t, err, "only Keymount's driver may write")
	}
}

func TestWaitSeesAFirstPublishUnderWay(t *testing.T) {
	s := parallel(t)
	s.secret("db", data{"password": marked("first")})
	s.grant("db", "late")
	_, err := buildPlugin()
	require.NoError(t, err)
	// Each attempt reads db, and then waits 2 s for the other Secret.
	s.create("app", volume("v", data{"sources": "[secret: {name: db}, secret: {name: late}]", "refresh": "false"}))
	s.until(func() error {
		out, _ := s.tryKeymount("", "wait", "secret/db", "-n", s.namespace, "--timeout", "0")
		return expect(out, `app +v +node1 +behind +is still being published`)
	})
}

func TestStaleAgeAndVersionsSurviveADriverRestart(t *testing.T) {
	s := alone(t)
	s.secret("db", data{"password": marked("first")})
	s.grant("db")
	p := s.start("app", volume("frozen", data{"secretName": "db", "refresh": "false"}),
		volume("stale", data{"secretName": "db", "items": "[{key: password, path: password}]"}))
	s.secret("db", nil)
	p.event("VolumeStale")
	look := func() string {
		out, _ := s.tryKeymount("", "status", "-n", s.namespace, "-o", "json")
		return out
	}
	before := look()
	require.Contains(t, before, "staleSince")
	require.Equal(t, 2, strings.Count(before, `"version"`))

	require.NoError(t, admin.RestartDriver(t.Context()))
	s.until(func() error { return expect(look(), regexp.QuoteMeta(before)) })
	s.secret("db", data{"password": marked("second")})
	p.event("VolumeRecovered")
}
