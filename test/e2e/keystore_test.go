//go:build e2e

package e2e

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"software.sslmate.com/src/go-pkcs12"

	"github.com/keymount/keymount/test/cluster"
	"github.com/keymount/keymount/test/pki"
)

// withJava lends the pod the node's own Java and OpenSSL, which spares a large image.
// It returns the directory of Java's programs. Handshake is in /classes.
func (s *scene) withJava() (programs string, _ option) {
	s.Helper()
	classes := s.TempDir()
	out, err := exec.CommandContext(s.Context(), "javac", "-d", classes, "testdata/Handshake.java").CombinedOutput()
	require.NoError(s, err, string(out))
	javac, err := exec.LookPath("javac")
	require.NoError(s, err)
	javac, err = filepath.EvalSymlinks(javac)
	require.NoError(s, err)
	configuration, _ := filepath.Glob("/etc/java-*")
	return filepath.Dir(javac), func(p *corev1.Pod) {
		lend := func(from, at string) {
			name := fmt.Sprint("host", len(p.Spec.Volumes))
			p.Spec.Volumes = append(p.Spec.Volumes, corev1.Volume{Name: name, VolumeSource: corev1.VolumeSource{HostPath: &corev1.HostPathVolumeSource{Path: from}}})
			app := &p.Spec.Containers[0]
			app.VolumeMounts = append(app.VolumeMounts, corev1.VolumeMount{Name: name, MountPath: at, ReadOnly: true})
		}
		for _, dir := range append(configuration, "/usr", "/lib") {
			lend(dir, dir)
		}
		lend(classes, "/classes")
	}
}

const stores = `
- keystore:
    path: keystore.p12
    alias: %[1]s
    cert: {secretKeyRef: {name: %[1]s, key: tls.crt}}
    key: {secretKeyRef: {name: %[1]s, key: tls.key}}
    ca: [{secretKeyRef: {name: %[1]s, key: ca.crt, optional: true}}]
    password: {secretKeyRef: {name: store, key: password}}
- keystore:
    path: truststore.p12
    ca: [{configMapKeyRef: {name: trust, key: bundle}}, {configMapKeyRef: {name: trust, key: own}}]
    password: {secretKeyRef: {name: store, key: password}}
- keystore:
    path: open.p12
    ca: [{configMapKeyRef: {name: trust, key: bundle}}]
- secret: {name: store}`

func TestJavaShakesHandsFromKeystores(t *testing.T) {
	s := parallel(t)
	bundle := pki.Windows(pki.Bundle(150))
	// issue replaces every key, the authority and the password.
	issue := func(generation string) {
		root := pki.Root("root" + generation)
		issuer := root.Intermediate("issuer" + generation)
		pkcs1, sec1 := issuer.Issue("pkcs1"+generation, pki.RSA()), issuer.Issue("sec1"+generation, pki.EC())
		rsa8, ec8 := issuer.Issue("rsa8"+generation, pki.RSA()), root.Issue("ec8"+generation, pki.EC())
		s.secret("pkcs1", data{"tls.crt": pkcs1.CertPEM() + issuer.CertPEM(), "tls.key": pkcs1.TraditionalKeyPEM()})
		s.secret("sec1", data{"tls.crt": pki.Windows("subject=CN = sec1\n"+sec1.CertPEM()) + pki.Windows(issuer.CertPEM()), "tls.key": pki.Windows(sec1.TraditionalKeyPEM())})
		s.secret("rsa8", data{"tls.crt": strings.TrimSpace(rsa8.CertPEM()), "tls.key": "# rotated\n" + rsa8.KeyPEM(), "ca.crt": root.CertPEM() + issuer.CertPEM()})
		s.secret("ec8", data{"tls.crt": ec8.CertPEM(), "tls.key": ec8.KeyPEM()})
		s.configMap("trust", data{"bundle": bundle, "own": root.CertPEM()})
		s.secret("store", data{"password": marked(` "$\` + generation)})
	}
	issue("a")
	names := []string{"pkcs1", "sec1", "rsa8", "ec8"}
	s.grant(append(names, "trust", "store")...)
	programs, java := s.withJava()
	options := []option{java}
	for _, name := range names {
		options = append(options, volume(name, data{"sources": fmt.Sprintf(stores, name)}))
	}
	p := s.start("java", options...)

	shakeHands := func(generation string) {
		want := strings.ReplaceAll("CN=sec1@/2 reached CN=pkcs1@/2\nCN=rsa8@/3 reached CN=pkcs1@/2\nCN=ec8@/1 reached CN=pkcs1@/2\n", "@", generation)
		p.waitOutput(want, programs+"/java", "-XX:TieredStopAtLevel=1", "-cp", "/classes", "Handshake", "/pkcs1", "/sec1", "/rsa8", "/ec8")
	}
	shakeHands("a")

	list := func(args ...string) string {
		return p.exec(append([]string{programs + "/keytool", "-J-XX:TieredStopAtLevel=1", "-list", "-storepass:file", "/sec1/password", "-keystore"}, args...)...)
	}
	assert.Regexp(t, `(?m)^sec1, .*PrivateKeyEntry`, list("/sec1/keystore.p12"))
	assert.Equal(t, 151, strings.Count(list("/sec1/truststore.p12"), "trustedCertEntry"))
	assert.Equal(t, 150, strings.Count(list("/sec1/open.p12"), "trustedCertEntry"))
	dump := func(file string) string {
		return p.exec("/usr/bin/openssl", "pkcs12", "-noenc", "-passin", "file:/sec1/password", "-in", file)
	}
	for name, certificates := range map[string]int{"pkcs1": 2, "sec1": 2, "rsa8": 3, "ec8": 1} {
		text := dump("/" + name + "/keystore.p12")
		assert.Equal(t, certificates, strings.Count(text, "BEGIN CERTIFICATE"), name)
		assert.Regexp(t, "(?s)friendlyName: "+name+".*BEGIN PRIVATE KEY", text)
	}
	assert.Equal(t, 151, strings.Count(dump("/sec1/truststore.p12"), "BEGIN CERTIFICATE"))

	issue("b")
	for _, name := range names {
		p.waitFile("/"+name+"/password", marked(` "$\b`))
	}
	shakeHands("b")
}

// javaKeystore runs the commands in the example's first lines.
func javaKeystore(t *testing.T, file string) {
	s := parallel(t)
	text, err := os.ReadFile(file)
	require.NoError(t, err)
	commands := regexp.MustCompile(`(?m)^#   (.*)$`).FindAllStringSubmatch(string(text), -1)
	require.Len(t, commands, 3)
	dir := t.TempDir()
	run := func(command string) string {
		command = strings.Replace(command, "kubectl ", "kubectl --kubeconfig "+admin.Kubeconfig+" --namespace "+s.namespace+" ", 1)
		out, err := cluster.Run(t.Context(), "", "env", "--chdir", dir, "sh", "-c", command)
		require.NoError(t, err)
		return out
	}
	run(commands[0][1])
	run(commands[1][1])
	s.kubectl("apply", "--filename", file)
	p := s.ready("java-keystore")
	assert.Regexp(t, `subject=CN ?= ?example`, run(commands[2][1]))
	trusted, err := pkcs12.DecodeTrustStore([]byte(p.exec("cat", "/tls/truststore.p12")), "")
	require.NoError(t, err)
	assert.Len(t, trusted, 1)
}
