package cli_test

import (
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/keymount/keymount/pkg/cli"
)

var update = flag.Bool("update", false, "rewrite the golden files")

const examples = "../../deploy/examples/"

type result struct {
	code           int
	stdout, stderr string
}

func execute(tb testing.TB, stdin string, args ...string) result {
	tb.Helper()
	var stdout, stderr strings.Builder
	code := cli.Run(tb.Context(), args, cli.Streams{In: strings.NewReader(stdin), Out: &stdout, Err: &stderr}, "1.2.3")
	return result{code, stdout.String(), stderr.String()}
}

func run(tb testing.TB, stdin, line string) result {
	tb.Helper()
	return execute(tb, stdin, strings.Fields("keymount "+line)...)
}

func read(tb testing.TB, name string) string {
	tb.Helper()
	text, err := os.ReadFile(name)
	require.NoError(tb, err)
	return string(text)
}

func golden(t *testing.T, name, got string) {
	t.Helper()
	if *update {
		require.NoError(t, os.WriteFile(name, []byte(got), 0o600))
	}
	assert.Equal(t, read(t, name), got, "go test -update rewrites %s", name)
}

func TestGolden(t *testing.T) {
	for name, line := range map[string]string{
		"render":        "render -f testdata/app.yaml",
		"render-faults": "render -f testdata/faults.yaml",
		"rbac":          "rbac -f testdata/app.yaml --allow-exposure",
		"rbac-refused":  "rbac -f testdata/app.yaml",
		"rbac-trusted":  "rbac -f testdata/app.yaml --trusted-namespaces shop,certs",
		"rbac-faults":   "rbac -f testdata/faults.yaml",
	} {
		t.Run(name, func(t *testing.T) {
			r := run(t, "", line)
			golden(t, "testdata/"+name+".golden", fmt.Sprintf("%s--- stderr\n%s--- exit %d\n", r.stdout, r.stderr, r.code))
			assert.NotContains(t, r.stdout+r.stderr, "hunter2")
		})
	}
}

func TestExamplesAreWhatTheCommandsPrint(t *testing.T) {
	golden(t, examples+"migration/after.yaml", run(t, "", "migrate -f "+examples+"migration/before.yaml").stdout)
}

func TestOnlyTheExamplesWithARoleNeedOne(t *testing.T) {
	files, err := filepath.Glob(examples + "*.yaml")
	require.NoError(t, err)
	for _, file := range append(files, examples+"migration/after.yaml", examples+"kustomize/deployment.yaml") {
		line := "rbac -n default -f " + file
		if strings.Contains(file, "trusted") {
			line += " --trusted-namespaces default"
		}
		r := run(t, "", line)
		assert.Zero(t, r.code, "%s\n%s", file, r.stderr)
		assert.Equal(t, strings.Contains(read(t, file), "kind: Role"), r.stdout != "", file)
	}
}

func TestRenderWritesOneVolume(t *testing.T) {
	dir := t.TempDir()
	args := []string{"keymount", "render", "-f", "testdata/app.yaml", "-o", dir, "--volume"}
	r := execute(t, "", append(args, "creds")...)
	assert.Equal(t, 1, r.code)
	assert.Contains(t, r.stderr, "--volume shop/statefulset/db-4/creds")

	require.Zero(t, execute(t, "", append(args, "shop/statefulset/db-4/creds")...).code)
	assert.Equal(t, 1, execute(t, "", append(args, "db-3/creds")...).code, "other bytes are in the way")
	assert.Equal(t, "db.shop:*:*:app:hunter2-four", read(t, filepath.Join(dir, "pgpass")))
}

func workload(kind, metadata, attributes string) string {
	return fmt.Sprintf(`---
kind: %s
metadata: {%s}
spec:
  template:
    spec:
      serviceAccountName: app
      automountServiceAccountToken: false
      containers: [{name: c, volumeMounts: [{name: v, mountPath: /v}]}]
      volumes:
        - {name: v, csi: {driver: csi.keymount.dev, readOnly: true, volumeAttributes: {%s}}}
`, kind, metadata, attributes)
}

func TestOutcomes(t *testing.T) {
	web := workload("Deployment", "name: web", "secretName: db")
	from := workload("Deployment", "name: web", "from: s") + "        - {name: s, secret: {secretName: db, items: [{key: k, path: run, mode: 0755}]}}\n"
	service := workload("Job", "name: j", `sources: "[service: {name: db}]"`)
	secret := func(data string) string {
		return "---\n{kind: Secret, metadata: {name: db}, data: {k: " + data + "}}\n"
	}
	delivered := strings.Replace(workload("Job", "name: j", `sources: "[nodePublishSecret: {}]"`), "readOnly", "nodePublishSecretRef: {name: db}, readOnly", 1)
	perPod := workload("StatefulSet", "name: s", "secretName: db-$(POD_ORDINAL)")
	crossing := workload("Job", "name: j", `sources: "[secret: {name: db, namespace: default}]"`)
	const encrypted = "---\n{kind: Secret, metadata: {name: db}, data: {k: 'ENC[AES256_GCM,data:eA==]'}, sops: {version: 3.9.0}}\n"
	const stray = "---\nkind: HelmRelease\nmetadata: {name: h}\nspec:\n  values:\n    extraVolumes: [{name: v, csi: {driver: csi.keymount.dev}}]\n"
	for _, c := range []struct {
		stdin, line string
		code        int
		want        string
	}{
		{"", "version", 0, "keymount 1.2.3"},
		{"", "completion bash", 0, "__start_keymount"},
		{"", "rendr", 2, "render"},
		{"", "render", 2, "pass -f"},
		{"", "render app.yaml", 2, "put -f before"},
		{"", "rbac -f - --nope", 2, "keymount rbac --help"},
		{"", "render -f -", 1, "the input is empty"},
		{"", "migrate -f testdata/gone.yaml", 1, "gone.yaml"},
		{"", "wait pod/db", 2, "secret/NAME"},
		{"", "status -o yaml", 2, "use json"},
		{"kind: Service", "render -f -", 0, "warning: the input has no Keymount volume"},
		{web, "render -f - --volume w", 1, `no Keymount volume "w"`},
		{web, "render -f - --allow-missing", 0, `warning: <stdin>:11: Deployment "default/web", volume "v": secretName: Secret "default/db" is not in the input`},
		{web, "render -f -", 1, "(add it with -f, or pass --allow-missing)"},
		{web, "render -f - --allow-missing", 0, "(add it with -f)"},
		{from, "render -f -", 1, `<stdin>:11: Deployment "default/web", volume "v": from: Secret "default/db" is not in the input`},
		{from, "render -f - --allow-missing", 0, "(add it with -f)"},
		{from + secret("eA=="), "render -f -", 0, "0755   0:0     1      run\n"},
		{service, "render -f -", 1, `Service "default/db" is not in the input`},
		{service + "---\n{kind: Service, metadata: {name: db}, spec: {ports: [{name: sql, port: 5432}]}}", "render -f -", 0, "4      ports/sql\n"},
		{service, "rbac -f - --no-node-access", 0, "need no grant"},
		{from, "rbac -f -", 0, "need no grant"},
		{from, "rbac -f - --no-node-access", 0, "- db\n"},
		{"kind: Other\nlist: [" + strings.Repeat("1,", 3<<20) + "]", "render -f -", 1, "too many for its size"},
		{web + secret("eA==") + secret("eA=="), "render -f -", 0, "0644"},
		{web + secret("eA==") + secret("eQ=="), "render -f -", 1, "is also at <stdin>:13"},
		{web + "---\n{kind: Secret, metadata: {name: DB}}", "render -f -", 1, "<stdin>:13 has no valid metadata.name"},
		{delivered, "render -f -", 1, "nodePublishSecretRef"},
		{delivered + secret("/w=="), "render -f -", 1, "is binary"},
		{delivered, "rbac -f -", 0, "need no grant"},
		{strings.Replace(web, "csi.keymount.dev", "my.driver", 1), "rbac -f - --driver-name my.driver", 0, "- db\n"},
		{web + web, "rbac -f -", 0, "- db\n"},
		{workload("Job", "name: j", `secretName: "0123"`), "rbac -f - -n no", 0, "namespace: \"no\"\n"},
		{workload("DaemonSet", "name: d", "secretName: db-$(NODE_NAME)"), "rbac -f -", 1, "cannot list"},
		{workload("DaemonSet", "name: d", "secretName: $(NODE_NAME)") + secret("eA=="), "render -f - --node-name db", 0, "0644"},
		{workload("DaemonSet", "name: d", "secretName: db-$(NODE_NAME)"), "render -f -", 1, "pass --node-name"},
		{workload("DaemonSet", "name: d", "secretName: db-$(NODE_NAME)"), "rbac -f - -n a --trusted-namespaces a", 0, "need no grant"},
		{workload("DaemonSet", "name: d", `sources: "[secret: {name: $(NODE_NAME), namespace: b}]"`), "rbac -f - -n a --trusted-namespaces a,b", 1, "cannot list"},
		{web, "rbac -f - --trusted-namespaces default", 1, "pass -n"},
		{web + secret("eA=="), "render -f - -o yaml", 2, "-o ./yaml"},
		{web + encrypted, "render -f -", 1, "<stdin>:13 is encrypted"},
		{web + encrypted, "render -f - --allow-missing", 0, "<stdin>:13 is encrypted"},
		{web + encrypted + secret("eA=="), "render -f -", 0, "0644"},
		{web + secret("eA==") + stray, "render -f -", 0, `warning: <stdin>:19: HelmRelease "default/h": this Keymount volume is not in the spec.volumes`},
		{web + stray, "rbac -f -", 0, "warning: <stdin>:17: HelmRelease"},
		{strings.Replace(web, "    spec:\n", "    spek:\n", 1), "render -f -", 0, "warning: <stdin>:11: Deployment"},
		{workload("Job", "name: j", "secretName: db-$(POD_ORDINAL)"), "rbac -f -", 1, "StatefulSet"},
		{perPod, "rbac -f -", 0, "spec.replicas is not set"},
		{perPod + "  replicas: 2000000000\n", "rbac -f -", 1, "at most 10000 replicas"},
		{crossing, "rbac -f -", 1, "pass -n"},
		{crossing, "rbac -f - -n shop", 0, "name: app\n    namespace: shop\n"},
	} {
		r := run(t, c.stdin, c.line)
		assert.Equal(t, c.code, r.code, "%s\n%s", c.line, r.stderr)
		assert.Contains(t, r.stdout+r.stderr, c.want, c.line)
	}
}

func TestRoleNamesFollowTheWorkload(t *testing.T) {
	name := func(kind, metadata, secret string) string {
		r := run(t, workload(kind, metadata, `sources: "[secret: {namespace: shared, name: `+secret+`}]"`), "rbac -f -")
		require.Zero(t, r.code, r.stderr)
		return regexp.MustCompile(`keymount-\S+`).FindString(r.stdout)
	}
	long := strings.Repeat("x", 200)
	names := map[string]bool{}
	for _, c := range [][3]string{
		{"Job", "namespace: a, name: b-c", "s"}, {"Job", "namespace: a-b, name: c", "s"}, {"Job", "namespace: a, name: b.c", "s"},
		{"Job", "namespace: z, name: b-c", "s"}, {"Deployment", "namespace: a, name: b-c", "s"},
		{"Job", "namespace: a, name: " + long + "1", "s"}, {"Job", "namespace: a, name: " + long + "2", "s"},
		{"Job", "namespace: a, generateName: g-", "s"}, {"Job", "namespace: a, generateName: g-", "t"},
	} {
		got := name(c[0], c[1], c[2])
		assert.False(t, names[got], c)
		assert.LessOrEqual(t, len(got), 63)
		names[got] = true
	}
	assert.True(t, names[name("Job", "namespace: a, name: b-c", "s")], "the same needs give the same Role")
	assert.False(t, names[name("Job", "namespace: a, name: b-c", "changed")], "a rollback still needs the old Role")
}

func TestMigrateJoinsFiles(t *testing.T) {
	r := run(t, `{"kind": "Secret", "metadata": {"name": "extra"}}`, "migrate -f - -f "+examples+"migration/before.yaml")
	require.Zero(t, r.code, r.stderr)
	assert.Equal(t, run(t, "", "render -f "+examples+"migration/after.yaml"), run(t, r.stdout, "render -f -"))
}

func TestHelpAsAKubectlPlugin(t *testing.T) {
	r := execute(t, "", "/usr/local/bin/kubectl-keymount", "rbac", "--help")
	assert.Contains(t, r.stdout, "Usage:\n  kubectl keymount rbac -f")
	assert.Contains(t, r.stdout, "kustomize build . | kubectl keymount rbac -f -")
}

func BenchmarkCommands(b *testing.B) {
	for command, file := range map[string]string{"render": "after.yaml", "rbac": "after.yaml", "migrate": "before.yaml"} {
		for _, workloads := range []int{1000, 10000} {
			var input strings.Builder
			one := read(b, examples+"migration/"+file) + "---\n"
			for i := range workloads {
				input.WriteString(strings.ReplaceAll(one, "\nmetadata:\n", fmt.Sprintf("\nmetadata:\n  namespace: n%d\n", i)))
			}
			b.Run(fmt.Sprint(command, "/", workloads), func(b *testing.B) {
				for b.Loop() {
					require.Zero(b, run(b, input.String(), command+" -f -").code)
				}
			})
		}
	}
}
