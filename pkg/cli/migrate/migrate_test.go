package migrate_test

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	yamlv3 "go.yaml.in/yaml/v3"
	"sigs.k8s.io/yaml"

	"github.com/keymount/keymount/pkg/cli/manifest"
	"github.com/keymount/keymount/pkg/cli/migrate"
	"github.com/keymount/keymount/pkg/content/spec"
)

const (
	top        = "kind: Pod\nmetadata:\n"
	annotation = "  annotations:\n    backup.velero.io/backup-volumes-excludes: v\n"
	rest       = `  name: &name v
spec:
  containers: [{name: c, volumeMounts: [{name: v, mountPath: /v}]}]
  volumes:
`
	head     = top + rest
	plain    = "  - {name: v, secret: {secretName: db}}\n"
	blockCSI = "csi:\n      driver: csi.keymount.dev\n      readOnly: true\n      volumeAttributes: {from: v-source}\n"
	flowCSI  = `"csi": {"driver":"csi.keymount.dev","readOnly":true,"volumeAttributes":{"from":"v-source"}}`
)

func run(t *testing.T, text string) migrate.Result {
	t.Helper()
	set, err := manifest.Parse("f.yaml", []byte(text), manifest.Options{})
	require.NoError(t, err)
	result, err := migrate.Run(set, spec.DriverName)
	require.NoError(t, err, result.Text)
	return result
}

func conversions() map[string][2]string {
	return map[string][2]string{
		"source before name, no last newline": {
			"  - secret:\n      secretName: db\n    name: v",
			"  - secret:\n      secretName: db\n    name: v-source\n  - " + blockCSI + "    name: v",
		},
		"comments everywhere": {
			"  - name: v # é\n    # before\n    secret:   # key\n      secretName: 'db' # it's \"#1\"\n\n  # after\n",
			"  - name: v # é\n    " + blockCSI + "  - name: v-source\n    # before\n    secret:   # key\n      secretName: 'db' # it's \"#1\"\n\n  # after\n",
		},
		"an alias, an anchor and an executable mode": {
			"  - name: *name\n    configMap: &c {name: scripts, defaultMode: 0755}\n",
			"  - name: *name\n    " + blockCSI + "  - name: v-source\n    configMap: &c {name: scripts, defaultMode: 0755}\n",
		},
		"flow item": {
			"  - {name: v, secret: {secretName: db} } # end\n",
			"  - {name: v, " + flowCSI + "}\n" + `  - {"name": "v-source", secret: {secretName: db} } # end` + "\n",
		},
		"flow list": {
			"    [{projected: {}, name: v}]\n",
			`    [{projected: {}, "name": "v-source"}, {` + flowCSI + ", name: v}]\n",
		},
	}
}

func TestTextOfConversions(t *testing.T) {
	for name, c := range conversions() {
		t.Run(name, func(t *testing.T) {
			before, after := head+c[0], top+annotation+rest+c[1]
			assert.Equal(t, after, run(t, before).Text)
			windows := func(s string) string { return manifest.BOM + strings.ReplaceAll(s, "\n", "\r\n") }
			assert.Equal(t, windows(after), run(t, windows(before)).Text)
			assert.Equal(t, 1, run(t, strings.ReplaceAll("# CR alone\n"+before, "\n", "\r")).Converted)
			assert.Equal(t, migrate.Result{Text: after}, run(t, after), "a second run")

			asJSON, err := yaml.YAMLToJSON([]byte(before))
			require.NoError(t, err)
			assert.True(t, json.Valid([]byte(run(t, string(asJSON)).Text)))
			assert.Equal(t, 2, run(t, before+"\n---\n"+manifest.BOM+string(asJSON)).Converted, "joined by cat")
		})
	}
}

func TestVeleroIsToldToSkipConvertedVolumes(t *testing.T) {
	const key = "backup.velero.io/backup-volumes-excludes"
	for metadata, want := range map[string]string{
		"":                                "v",
		"metadata:":                       "v",
		"metadata: {}":                    "v",
		"metadata: {annotations: ~}":      "v",
		"metadata: {annotations: {a: b}}": "v",
		"metadata: {annotations: {" + key + ": a}}":                   "v,a",
		"metadata:\n      annotations: # none":                        "v",
		"metadata:\n      annotations:\n        " + key + ": a,b # c": "v,a,b",
		"metadata:\n      annotations:\n        " + key + ": 'a'":     "v,a",
		"metadata:\n      annotations:\n        " + key + `: ""`:      "v",
	} {
		const podSpec = "spec: {containers: [{volumeMounts: [{name: v}]}], volumes: [{name: v, secret: {secretName: db}}]}\n"
		result := run(t, "kind: Set\nmetadata: {name: s}\ntemplates:\n  - "+podSpec+"    "+metadata)
		set, err := manifest.Parse("f.yaml", []byte(result.Text), manifest.Options{})
		require.NoError(t, err)
		assert.Equal(t, want, set.Workloads[0].Template.Annotations[key], result.Text)
	}
}

func TestVariablesElsewhereDoNotMatter(t *testing.T) {
	text := strings.Replace(head, "{name: c,", `{name: c, resources: {limits: {memory: "${MEMORY}"}},`, 1)
	assert.Equal(t, 1, run(t, text+"  - name: v\n    secret:\n      secretName: ${NAME}\n      defaultMode: ${MODE}\n").Converted)
}

// The rules that the policy shares are tested beside it, in test/e2e.
func TestLeavesAlone(t *testing.T) {
	with := func(metadata string) string { return top + "  " + metadata + "\n" + rest + plain }
	for text, want := range map[string]string{
		with(`labels: {keymount.dev/live: "false"}`):                  `keymount.dev/live: "false"`,
		with(`annotations: {keymount.dev/skip: "a, v"}`):              "keymount.dev/skip",
		with(`annotations: {reloader.stakater.com/auto: "true"}`):     "Reloader",
		with("annotations: &a {a: b}"):                                "anchor",
		head + plain + "  hostNetwork: true":                          "hostNetwork",
		head + plain + "  hostNetwork: ${HOST}":                       "hostNetwork",
		head + "  - {name: w, secret: {secretName: db}}":              "no container mounts it",
		head + "  - {name: v, projected: {sources: [{novel: {}}]}}":   "only kubelet",
		head + "  - &v {name: v, secret: {secretName: db}}":           "anchor",
		head + "  - {<<: {name: v}, secret: {secretName: db}}":        "anchor",
		head + "  - {name: v, secret: {}, secretName: db}":            "nothing else",
		strings.Replace(head, "volumes:", "volumes: &all", 1) + plain: "anchor",
		strings.Replace(head, "Pod", "Prometheus", 1) + plain:         "mounts are unknown",
	} {
		result := run(t, text)
		assert.Equal(t, text, result.Text)
		require.ErrorContains(t, errors.Join(result.Skipped...), want, text)
	}
}

func TestAnEditThatWouldBreakTheFileIsAnError(t *testing.T) {
	set, err := manifest.Parse("f.yaml", []byte(head+"  - name: v\n    ? secret\n    : secretName: db\n"), manifest.Options{})
	require.NoError(t, err)
	_, err = migrate.Run(set, spec.DriverName)
	require.ErrorContains(t, err, "cannot edit")
}

// The example, written in random styles with comments all over, converts
// as a whole and loses no comment.
func TestRandomStyles(t *testing.T) {
	example, err := os.ReadFile("../../../deploy/examples/migration/before.yaml")
	require.NoError(t, err)
	deployment := string(example[bytes.LastIndex(example, []byte("---\n")):])
	want := run(t, deployment).Converted
	random := rand.New(rand.NewPCG(1, 2))
	var restyle func(n *yamlv3.Node)
	restyle = func(n *yamlv3.Node) {
		n.Style, n.HeadComment, n.LineComment = 0, "", ""
		if n.Tag == "!!str" {
			n.Style = []yamlv3.Style{0, 0, yamlv3.SingleQuotedStyle, yamlv3.DoubleQuotedStyle}[random.IntN(4)]
		} else if n.Kind != yamlv3.ScalarNode && random.IntN(12) == 0 {
			n.Style = yamlv3.FlowStyle
		}
		for i, child := range n.Content {
			restyle(child)
			if n.Kind != yamlv3.MappingNode || child.Kind != yamlv3.ScalarNode || random.IntN(4) > 0 {
				continue
			}
			if text := fmt.Sprintf("# it's {é%d", random.Int()); i%2 == 0 {
				child.HeadComment = text
			} else {
				child.LineComment = text
			}
		}
	}
	for range 200 {
		var document yamlv3.Node
		require.NoError(t, yamlv3.Unmarshal([]byte(deployment), &document))
		restyle(&document)
		var text strings.Builder
		encoder := yamlv3.NewEncoder(&text)
		encoder.SetIndent(2 + random.IntN(4))
		require.NoError(t, encoder.Encode(&document))

		result := run(t, text.String())
		require.Equal(t, want, result.Converted, text.String())
		comments := regexp.MustCompile(`# .*`)
		require.Equal(t, comments.FindAllString(text.String(), -1), comments.FindAllString(result.Text, -1))
	}
}

func FuzzRun(f *testing.F) {
	for _, c := range conversions() {
		f.Add(c[0])
	}
	f.Add("  - name: v\n    secret: {\n      secretName: db, # c\n    }\n")
	f.Add("   [name: w, {name: v, secret: {secretName: db, # c\n items: [{key: a, path: b}]}}]\n")
	f.Add("  - name: v\n    secret:\n      secretName: db\n      items:\n      - key: a\n        path: a\n          b\n\n            # deep\n")
	f.Fuzz(func(t *testing.T, volumes string) {
		set, err := manifest.Parse("f.yaml", []byte(head+volumes), manifest.Options{})
		if err != nil {
			return
		}
		result, err := migrate.Run(set, spec.DriverName)
		if err == nil {
			require.Contains(t, result.Text, rest)
			require.Equal(t, result.Text, run(t, result.Text).Text, "a second run")
		}
	})
}
