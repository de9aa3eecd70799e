package integration

import (
	"fmt"
	"os"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"software.sslmate.com/src/go-pkcs12"

	"github.com/keymount/keymount/pkg/fault"
	"github.com/keymount/keymount/test/pki"
)

func pair(cert, key *pki.Identity) files {
	return files{corev1.TLSCertKey: cert.CertPEM(), corev1.TLSPrivateKeyKey: key.KeyPEM()}
}

func (n *node) tlsSecret(data files) string {
	return n.API.Apply(&corev1.Secret{ObjectMeta: named("tls"), Type: corev1.SecretTypeTLS, StringData: data})
}

// withCompanion adds the volume "source", which names a Secret and is not mounted.
func withCompanion(secret string) podOption {
	return func(pod *corev1.Pod) {
		pod.Spec.Volumes = append(pod.Spec.Volumes, corev1.Volume{Name: "source", VolumeSource: corev1.VolumeSource{Secret: &corev1.SecretVolumeSource{SecretName: secret}}})
	}
}

func TestPodsShareOneEncodingOfAKeystore(t *testing.T) {
	n := newNode(t)
	first, second := pki.Root("first"), pki.Root("second")
	n.secret("db", password(v1))
	version := n.tlsSecret(pair(first, first))
	volumes := n.manyPods(110, attributes{"sources": `
- keystore:
    path: keystore.p12
    alias: app
    cert: {secretKeyRef: {name: tls, key: tls.crt}}
    key: {secretKeyRef: {name: tls, key: tls.key}}
    password: {secretKeyRef: {name: db, key: password}}`})
	var dirs []string
	for _, v := range volumes {
		dirs = append(dirs, v.publish().dir)
	}
	assert.Equal(t, 1, n.metric(t, "keymount_renders_total"))

	changes := watchChanges(t, dirs...)
	n.crashAndRestart()
	n.awaitMetric(len(volumes), "keymount_volumes")
	n.awaitMetric(0, "keymount_stale_volumes")
	volumes[0].awaitVersion(version)
	require.Empty(t, changes())

	before := n.metric(t, "keymount_renders_total")
	n.tlsSecret(pair(second, second))
	n.awaitMetric(len(volumes), "keymount_writes_total")
	assert.Equal(t, before+1, n.metric(t, "keymount_renders_total"))
	for _, v := range volumes {
		store, err := os.ReadFile(v.path("keystore.p12"))
		require.NoError(t, err)
		_, leaf, err := pkcs12.Decode(store, v1)
		require.NoError(t, err)
		require.Equal(t, second.Cert, leaf)
	}
}

func TestACertificateWaitsForItsKey(t *testing.T) {
	n := newNode(t)
	old, next := pki.Root("old"), pki.Root("next")
	withCA := func(data files, ca string) files {
		data["ca.crt"] = ca
		return data
	}
	n.tlsSecret(withCA(pair(old, old), "1"))
	only := func(key string) attributes {
		return attributes{"secretName": "tls", "items": fmt.Sprintf("[{key: %s, path: f}]", key)}
	}
	whole := []*volume{
		n.pod("own", attributes{"secretName": "tls", "onSourceLoss": "clear"}).publish(),
		n.pod("converted", attributes{"from": "source"}, withCompanion("tls")).publish(),
	}
	cert, ca := n.pod("cert", only("tls.crt")).publish(), n.pod("ca", only("ca.crt")).publish()

	n.tlsSecret(withCA(pair(next, old), "2"))
	for range 2 {
		for _, v := range append(whole, cert) {
			v.awaitStale(fault.Invalid)
		}
		whole[0].holds(withCA(pair(old, old), "1"))
		whole[1].holds(withCA(pair(old, old), "1"))
		cert.holds(files{"f": old.CertPEM()})
		ca.reaches(files{"f": "2"})
		n.crashAndRestart()
	}
	cert.awaitEvent(corev1.EventTypeWarning, "VolumeStale", `Secret "default/tls"`, "tls.key is not the key of the first certificate")

	n.tlsSecret(pair(next, next))
	cert.reaches(files{"f": next.CertPEM()})
	for _, v := range whole {
		v.reaches(pair(next, next))
		v.awaitFresh()
	}
}

func TestAPairThatNeverMatchedIsNotHeldBack(t *testing.T) {
	n := newNode(t)
	a, b := pki.Root("a"), pki.Root("b")
	placeholder := files{corev1.TLSCertKey: "", corev1.TLSPrivateKeyKey: ""}
	n.tlsSecret(placeholder)
	n.secret("opaque", pair(a, a))
	v := n.pod("app", attributes{"from": "source"}, withCompanion("tls")).publish().holds(placeholder)
	opaque := n.pod("opaque", attributes{"secretName": "opaque"}).publish()
	for _, data := range []files{pair(a, b), pair(a, a)} {
		n.tlsSecret(data)
		v.reaches(data)
	}

	n.Kill()
	n.tlsSecret(placeholder)
	n.secret("opaque", pair(b, a))
	n.start()
	opaque.reaches(pair(b, a))
	v.awaitStale(fault.Invalid)
	v.holds(pair(a, a))
}

func TestContentThatFailsItsCheckIsHeldBack(t *testing.T) {
	n := newNode(t)
	checked := attributes{"configMapName": "c", "items": "[{key: k, path: f, check: json}]"}
	n.configMap("c", files{"k": "[1]"})
	v := n.pod("running", checked).publish()

	n.configMap("c", files{"k": "[1,"})
	v.awaitStale(fault.Invalid)
	v.holds(files{"f": "[1]"})
	n.pod("new", checked).refused(`key "k" of ConfigMap "default/c" is not valid JSON at line 1`)

	n.configMap("c", files{"k": "[1, 2]"})
	v.reaches(files{"f": "[1, 2]"})
}
