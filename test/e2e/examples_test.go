//go:build e2e

package e2e

import (
	"fmt"
	"maps"
	"net/url"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"

	"github.com/keymount/keymount/test/cluster"
)

func TestExamples(t *testing.T) {
	t.Parallel()
	examples := map[string]func(t *testing.T, file string){
		"all-in-one.yaml":          inOwnNamespace(allInOne),
		"dotenv.yaml":              inOwnNamespace(dotenv),
		"helm-values.yaml":         inOwnNamespace(helmValues),
		"java-keystore.yaml":       javaKeystore,
		"joined-pem.yaml":          joinedPEM,
		"live-subpath.yaml":        inOwnNamespace(liveSubPath),
		"node-publish-secret.yaml": inOwnNamespace(nodePublishSecret),
		"one-label.yaml":           inOwnNamespace(oneLabel),
		"per-replica.yaml":         inOwnNamespace(perReplica),
		"pgpass.yaml":              inOwnNamespace(pgpass),
		"selected-key.yaml":        inOwnNamespace(selectedKey),
		"service-address.yaml":     inOwnNamespace(serviceAddress),
		"trusted-namespace.yaml":   inTrustedNamespace,
	}
	files, err := os.ReadDir(admin.Path("deploy/examples"))
	require.NoError(t, err)
	var names []string
	for _, file := range files {
		if !file.IsDir() { // Those belong to the tests of kustomize and the command line.
			names = append(names, file.Name())
		}
	}
	require.Equal(t, names, slices.Sorted(maps.Keys(examples)), "every example has a test")
	for name, test := range examples {
		t.Run(strings.TrimSuffix(name, ".yaml"), func(t *testing.T) { test(t, admin.Path("deploy/examples/"+name)) })
	}
}

func inOwnNamespace(check func(*scene)) func(*testing.T, string) {
	return func(t *testing.T, file string) {
		s := parallel(t)
		s.waitDefaultAccount()
		s.kubectl("apply", "--filename", file)
		check(s)
	}
}

// waitDefaultAccount waits until the namespace can take a pod that names no ServiceAccount.
func (s *scene) waitDefaultAccount() {
	s.Helper()
	s.until(func() error {
		_, err := admin.CoreV1().ServiceAccounts(s.namespace).Get(s.Context(), "default", metav1.GetOptions{})
		return err
	})
}

func oneLabel(s *scene) {
	needPolicy(s.T)
	p := s.ready("one-label")
	assert.Equal(s, "example-passwordworkers = 4\n", p.exec("cat", "/creds/password", "/etc/app.conf"))
	s.configMap("orders", data{"app.conf": "workers = 16\n"})
	p.waitFile("/etc/app.conf", "workers = 16\n")
}

func selectedKey(s *scene) {
	p := s.ready("selected-key")
	assert.Equal(s, "admin", p.exec("cat", "/creds/testing/secret"))
	assert.Empty(s, p.exec("sh", "-c", "grep -r not-for-this-pod /creds; true"))
	p.tokenReadsNoSecret()
	s.kubectl("patch", "secret", "debug-secret", "--patch", `{"stringData": {"username": "root"}}`)
	p.waitFile("/creds/testing/secret", "root")
}

func allInOne(s *scene) {
	p := s.ready("all-in-one")
	show := []string{"sh", "-c", "cd /config && grep -H '' */*"}
	const files = "api/token:example-token\npod/labels:track=%q\npod/node:" + cluster.NodeName + "\nsettings/log-level:%s\nsettings/region:north\n"
	assert.Equal(s, fmt.Sprintf(files, "stable", "info"), p.exec(show...))
	s.configMap("overrides", data{"log-level": "debug"})
	s.kubectl("label", "pod", p.name, "track=canary", "--overwrite")
	p.waitOutput(fmt.Sprintf(files, "canary", "debug"), show...)
}

func helmValues(s *scene) {
	p := s.ready("helm-values")
	waitValues := func(host, password string) {
		var values struct{ DB map[string]any }
		s.until(func() error {
			err := yaml.Unmarshal([]byte(p.exec("cat", "/config/values.yaml")), &values)
			if err == nil && (values.DB["host"] != host || values.DB["password"] != password) {
				return fmt.Errorf("got %v, want the host %q and the password %q", values.DB, host, password)
			}
			return err
		})
		address, err := url.Parse(fmt.Sprint(values.DB["url"]))
		require.NoError(s, err)
		assert.Equal(s, url.UserPassword("app", password), address.User)
		assert.Equal(s, "app", values.DB["username"])
	}
	waitValues("db.internal", "p@ss: #word")
	assert.Equal(s, "values.yaml\n", p.exec("ls", "/config"), "the inputs are not published")

	s.configMap("db-settings", data{"DB_HOST": "replica.internal"})
	for _, password := range []string{"a: b #c", ">x", `\C`, "0123", "null", "two\nlines", "${DB_HOST}", marked("last")} {
		s.secret("db-credentials", data{"DB_USERNAME": "app", "DB_PASSWORD": password})
		waitValues("replica.internal", password)
	}
}

func pgpass(s *scene) {
	p := s.ready("pgpass")
	const lines = "orders:5432:*:app:with\\:colon\nreports:5432:*:app:"
	assert.Equal(s, lines+"example-password\n", p.exec("cat", "/postgres/pgpass"))
	s.secret("reports-db", data{"password": marked(`back\slash`)})
	p.waitFile("/postgres/pgpass", lines+marked(`back\\slash`)+"\n")
	assert.Equal(s, "600 1000\n", p.exec("stat", "-Lc", "%a %u", "/postgres/pgpass"))
}

func joinedPEM(t *testing.T, file string) {
	t.Parallel()
	everywhere := &scene{T: t}
	everywhere.deleteAtEnd("--filename", file)
	everywhere.kubectl("apply", "--filename", file)
	p := sceneIn(t, "example-web").ready("joined-pem")
	assert.Equal(t, "(the key)\n(the certificate)\n", p.exec("cat", "/tls/site.pem"))
	sceneIn(t, "example-certs").secret("wildcard", data{"tls.key": marked("key"), "tls.crt": "leaf\nchain\n"})
	p.waitFile("/tls/site.pem", marked("key")+"\nleaf\nchain\n")
}

func perReplica(s *scene) {
	first, second := s.ready("per-replica-0"), s.ready("per-replica-1")
	assert.Equal(s, "second", second.exec("cat", "/identity/password"))
	s.secret("member-1", data{"password": marked("rotated")})
	second.waitFile("/identity/password", marked("rotated"))
	assert.Equal(s, "first", first.exec("cat", "/identity/password"))
}

func liveSubPath(s *scene) {
	p := s.ready("live-subpath")
	assert.Equal(s, "workers = 4\n", p.exec("cat", "/etc/app.conf"))
	s.configMap("app-conf", data{"app.conf": "workers = 16\n"})
	p.waitFile("/etc/app.conf", "workers = 16\n")
}

func dotenv(s *scene) {
	p := s.ready("dotenv")
	assert.Contains(s, p.exec("cat", "/proc/1/environ"), "API_TOKEN=it's $ecret\x00")
	s.secret("app-env", data{"API_TOKEN": marked("`two`\n\"lines\"")})
	p.waitOutput(marked("`two`\n\"lines\""), "sh", "-c", `. /env/app.env && printf %s "$API_TOKEN"`)
}

func nodePublishSecret(s *scene) {
	p := s.ready("node-publish-secret")
	assert.Equal(s, "/creds/token:example-token\n", p.exec("sh", "-c", "grep -H '' /creds/*"))
	s.secret("webhook", data{"token": marked("rotated")})
	p.sync()
	p.waitFile("/creds/token", marked("rotated"))
}

func inTrustedNamespace(t *testing.T, file string) {
	t.Parallel()
	s := sceneIn(t, trustedNamespace)
	s.deleteAtEnd("--filename", file)
	s.kubectl("apply", "--filename", file)
	p := s.ready("trusted-namespace")
	assert.Equal(t, "example-password", p.exec("cat", "/creds/password"))
	s.secret("cache", data{"password": marked("rotated")})
	p.waitFile("/creds/password", marked("rotated"))
}
