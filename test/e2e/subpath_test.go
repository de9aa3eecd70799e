//go:build e2e

package e2e

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	"github.com/keymount/keymount/test/e2e/observe"
)

func TestFileInEtcIsNeverTorn(t *testing.T) {
	s := parallel(t)
	s.secret("conf", series(0))
	s.grant("conf")
	p := s.start("app", volume("conf", data{"secretName": "conf"}), mount("conf", "a", "/etc/app.conf"))

	seen := during[observe.Reading](p, []string{"loop", "/etc/app.conf"}, func() { p.rotate("conf", "conf", 400) })
	t.Logf("%+v", seen)
	assert.Empty(t, seen.Faults)
	assert.Greater(t, seen.Versions, 10)
	p.waitFile("/etc/app.conf", observe.Value(400))
}

func TestFileInEtcFollowsAfterRestarts(t *testing.T) {
	s := alone(t)
	s.secret("conf", data{"conf": marked("first")})
	s.grant("conf")
	p := s.start("app", volume("conf", data{"secretName": "conf"}), mount("conf", "conf", "/etc/app.conf"))
	follows := func(value string) {
		s.secret("conf", data{"conf": marked(value)})
		p.waitFile("/etc/app.conf", marked(value))
	}

	follows("second")
	p.restartContainer()
	follows("after the container's restart")
	require.NoError(t, admin.RestartDriver(t.Context()))
	follows("after the driver's")
}

func TestSubPathsFollowInEitherLayout(t *testing.T) {
	t.Parallel()
	for _, layout := range []string{"atomic", "plain"} {
		t.Run(layout, func(t *testing.T) {
			s := parallel(t)
			s.secret("tls", data{"key": marked("0")})
			s.grant("tls")
			byName := func(p *corev1.Pod) {
				app := &p.Spec.Containers[0]
				app.Env = []corev1.EnvVar{{Name: "POD", ValueFrom: &corev1.EnvVarSource{FieldRef: &corev1.ObjectFieldSelector{FieldPath: "metadata.name"}}}}
				app.VolumeMounts = append(app.VolumeMounts, corev1.VolumeMount{Name: "v", SubPathExpr: "pods/$(POD)", MountPath: "/etc/key"})
			}
			p := s.start("app", volume("v", data{"layout": layout, "sources": `
- secret: {name: tls, directory: tls}
- secret: {name: tls, items: [{key: key, path: pods/app}, {key: ca, path: ca, optional: true}]}`}),
				mount("v", "tls", "/etc/tls"), mount("v", "ca", "/etc/ca"), byName)
			assert.Empty(t, p.exec("cat", "/etc/ca"))

			for _, keys := range []data{{"key": marked("1"), "ca": "root"}, {"key": marked("longer 2"), "chain": "x"}, {"key": marked("3"), "ca": "new"}} {
				s.secret("tls", keys)
				p.waitFiles("/etc/tls", keys)
				p.waitFile("/etc/key", keys["key"])
				p.waitFile("/etc/ca", keys["ca"])
			}
		})
	}
}

func TestNestedVolumesSurviveUpdates(t *testing.T) {
	s := parallel(t)
	s.secret("outer", data{"a": marked("1")})
	s.secret("inner", data{"b": marked("1")})
	s.grant("outer", "inner")
	p := s.start("app", volume("secrets", data{"secretName": "outer"}), volume("more", data{"secretName": "inner"}),
		mount("more", "", "/secrets/more"), mount("more", "b", "/secrets/deep/b"))

	s.secret("outer", data{"a": marked("2")})
	p.waitFile("/secrets/a", marked("2"))
	s.secret("inner", data{"b": marked("2")})
	p.waitFile("/secrets/more/b", marked("2"))
	p.waitFile("/secrets/deep/b", marked("2"))
}
