//go:build e2e

package e2e

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/keymount/keymount/pkg/content/spec"
	"github.com/keymount/keymount/test/listener/told"
)

const (
	listenerImage = "localhost/listener:1"
	hupToApp      = "- {container: app, signal: HUP}"
	// trapScript adds the password to /tmp/told at each SIGHUP. That is on disk, so it must not be marked.
	trapScript = `trap 'echo $(cat /creds/password) >>/tmp/told' HUP; touch /tmp/told; while :; do sleep 1 & wait $!; done`
)

func reloading(annotation string) option {
	return func(p *corev1.Pod) { metav1.SetMetaDataAnnotation(&p.ObjectMeta, spec.ReloadAnnotation, annotation) }
}

func script(text string) option {
	return func(p *corev1.Pod) { p.Spec.Containers[0].Command = []string{"sh", "-c", text} }
}

// listening runs the listener, as the container's first process or below a shell.
func listening(command string) option {
	return func(p *corev1.Pod) {
		script(command)(p)
		p.Spec.Containers[0].Image = listenerImage
	}
}

func sharedPIDs(p *corev1.Pod) { p.Spec.ShareProcessNamespace = new(true) }

func (p *pod) object() *corev1.Pod {
	p.Helper()
	found, err := admin.CoreV1().Pods(p.namespace).Get(p.Context(), p.name, metav1.GetOptions{})
	require.NoError(p, err)
	return found
}

// waitTold waits until the listener has had count reloads, and returns each as "how: files".
func (p *pod) waitTold(count int) (lines []string) {
	p.Helper()
	ip := p.object().Status.PodIP
	p.until(func() error {
		reloads, err := told.Ask(p.Context(), ip)
		lines = nil
		for _, r := range reloads {
			lines = append(lines, r.How+": "+strings.Join(r.Files, " "))
		}
		if err == nil && len(lines) < count {
			return fmt.Errorf("%s has had the reloads %q, want %d", p.name, lines, count)
		}
		return err
	})
	return lines
}

func TestASignalReachesOnlyItsContainerInAnyPIDNamespace(t *testing.T) {
	s := parallel(t)
	creds := s.database()
	// The bystander runs the same program, and is older.
	bystander := func(p *corev1.Pod) {
		other := p.Spec.Containers[0]
		other.Name, other.RestartPolicy = "bystander", new(corev1.ContainerRestartPolicyAlways)
		p.Spec.InitContainers = []corev1.Container{other}
	}
	namespaces := map[string]option{"own": restricted, "shared": sharedPIDs, "host": func(p *corev1.Pod) { p.Spec.HostPID = true }}
	for name, pids := range namespaces {
		s.create(name, creds, script(trapScript), reloading(hupToApp), pids, bystander)
	}
	for name := range namespaces {
		s.ready(name).waitFile("/tmp/told", "")
	}
	s.secret("db", data{"password": "second"})
	s.keymount("", "wait", "secret/db")
	for name := range namespaces {
		p := s.ready(name)
		p.waitFile("/tmp/told", "second\n")
		assert.Empty(t, s.kubectl("exec", name, "--container", "bystander", "--", "cat", "/tmp/told"), name)
		p.assertNeverRestarted()
	}
}

func TestOneReloadFollowsAllTheFilesOfAChange(t *testing.T) {
	s := parallel(t)
	p := s.start("app", s.database(), volume("copy", data{"secretName": "db", "layout": "plain"}),
		volume("single", data{"secretName": "db"}), mount("single", "password", "/etc/password"),
		listening("listener serve /creds/password /copy/password /etc/password; echo ended"),
		reloading("- {container: app, signal: USR1, process: listener}"))
	p.waitTold(0)
	var want []string
	for i := range 5 {
		value := marked(fmt.Sprint("value", i))
		s.secret("db", data{"password": value})
		want = append(want, fmt.Sprintf("user defined signal 1: %[1]s %[1]s %[1]s", value))
		p.waitTold(len(want))
	}
	s.kubectl("label", "secret", "db", "changes=no-file")
	s.keymount("", "wait", "secret/db")
	assert.Equal(t, want, p.waitTold(0))
}

func TestAContainerThatStartsAfterAChangeGetsNoReload(t *testing.T) {
	s := parallel(t)
	p := s.create("app", s.database(), listening("exec listener serve /creds/password"), reloading(hupToApp), func(p *corev1.Pod) {
		p.Spec.InitContainers = []corev1.Container{{
			Name: "gate", Image: probeImage, VolumeMounts: p.Spec.Containers[0].VolumeMounts,
			Command: []string{"sh", "-c", "until grep -q second /creds/password; do sleep 0.1; done; sleep 0.1"},
		}}
	})
	p.waitOnNode("creds", "password", marked("first"))
	s.secret("db", data{"password": marked("second")})
	s.ready("app")
	s.keymount("", "wait", "secret/db")
	assert.Empty(t, p.waitTold(0))

	s.secret("db", data{"password": marked("third")})
	assert.Equal(t, []string{"hangup: " + marked("third")}, p.waitTold(1))
}

func TestApplicationsThatMisbehaveFailAlone(t *testing.T) {
	s := parallel(t)
	other := newScene(t)
	serve, post := listening("exec listener serve /creds/password"), "- httpPost: {port: 8080, path: '%s'}\n"
	faults := []string{"- httpPost: {port: 8081, path: /nobody}\n"}
	for _, path := range []string{"/hang?1", "/hang?2", "/hang?3", "/hang?4", "/flood", "/refuse"} {
		faults = append(faults, fmt.Sprintf(post, path))
	}
	creds := s.database()
	bad := s.create("bad", creds, serve, reloading(strings.Join(faults, "")))
	neighbours := []*pod{
		s.create("good", creds, serve, reloading(fmt.Sprintf(post, "/reload"))),
		other.create("good", other.database(), serve, reloading(fmt.Sprintf(post, "/reload"))),
	}
	for _, p := range append(neighbours, bad) {
		p.ready(p.name).waitTold(0)
	}
	for i := range 5 {
		for _, p := range neighbours {
			p.secret("db", data{"password": marked(fmt.Sprint("value", i))})
			assert.Equal(t, "/reload: "+marked(fmt.Sprint("value", i)), p.waitTold(i + 1)[i])
		}
	}
	other.keymount("", "wait", "secret/db")
	bad.event("ReloadFailed", "/refuse", "status 500")
	bad.event("ReloadFailed", "/flood", "no HTTP answer")
	bad.event("ReloadFailed", "/nobody", "nothing listens")
	assert.Positive(t, s.metric(`keymount_lagging_volumes{reason="ReloadFailed"}`))
	out, err := s.tryKeymount("", "status", "-n", s.namespace)
	require.Error(t, err)
	assert.Regexp(t, `bad .*ReloadFailed`, out)

	// A corrected annotation settles what is owed.
	s.kubectl("annotate", "pod", "bad", "--overwrite", spec.ReloadAnnotation+"="+fmt.Sprintf(post, "/reload"))
	s.until(func() error {
		if lines := bad.waitTold(0); !slices.Contains(lines, "/reload: "+marked("value4")) {
			return fmt.Errorf("the reloads are %q", lines)
		}
		return nil
	})
	s.keymount("", "wait", "secret/db")
}

func TestAFaultyReloadAnnotationIsRefused(t *testing.T) {
	s := parallel(t)
	s.create("app", s.database(), reloading("- {container: ap, signal: HUP}")).refused(spec.ReloadAnnotation+"[0].container", `no container "ap"`)
}

func TestAnOwedReloadOutlivesTheDriver(t *testing.T) {
	s := alone(t)
	creds := s.database()
	// It is not the first process of its namespace, so an early signal would kill it.
	slow := s.create("slow", creds, sharedPIDs, reloading(hupToApp), script("until [ -e /tmp/go ]; do sleep 0.1; done; "+trapScript))
	prompt := s.start("prompt", creds, reloading(hupToApp), script(trapScript))
	s.ready("slow")
	s.secret("db", data{"password": "second"})
	slow.waitFile("/creds/password", "second")
	prompt.waitFile("/tmp/told", "second\n")
	out, err := s.tryKeymount("", "wait", "secret/db", "--timeout", "2s", "-n", s.namespace)
	require.Error(t, err)
	assert.Regexp(t, `slow .*does not handle that signal`, out+err.Error())

	driver := s.driver()
	driver.kill()
	driver.successor()
	slow.exec("touch", "/tmp/go")
	slow.waitFile("/tmp/told", "second\n")
	s.keymount("", "wait", "secret/db")
	for _, p := range []*pod{slow, prompt} {
		assert.Equal(t, "second\n", p.exec("cat", "/tmp/told"), p.name)
		p.assertNeverRestarted()
	}
}
