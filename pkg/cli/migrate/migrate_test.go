package migrate_test

import (
	"bytes"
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

const head = `kind: Pod
metadata: {name: p, annotations: {note: &name db}}
spec:
  containers: [{name: c, volumeMounts: [{name: v, mountPath: /v}]}]
  volumes:
`

const csiHead = "csi:\n      driver: csi.keymount.dev\n      readOnly: true\n      volumeAttributes:\n"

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
			"  - " + csiHead + "        secretName: db\n    name: v",
		},
		"comments everywhere": {
			"  - name: v # é\n    # before\n    secret:   # key\n      # first\n      secretName: 'db' # it's \"#1\"\n      items:\n      - key: a\n        path: \"x # y\" # last\n\n  # after\n",
			"  - name: v # é\n    # before\n    csi:   # key\n      driver: csi.keymount.dev\n      readOnly: true\n      volumeAttributes:\n" +
				"        # first\n        secretName: db # it's \"#1\"\n        items: |\n          - key: a\n            path: \"x # y\" # last\n\n  # after\n",
		},
		"strings that look like other things": {
			"  - name: v\n    configMap: {name: \"123\", optional: yes, items: [{key: \"no\", path: \"1.10\", mode: 0}]}\n",
			"  - name: v\n    " + csiHead + "        configMapName: \"123\"\n        optional: \"true\"\n        items: |\n          - key: \"no\"\n            path: \"1.10\"\n            mode: 0000\n",
		},
		"empty items and an alias": {
			"  - name: v\n    secret:\n      secretName: *name\n      items: []\n      optional:\n",
			"  - name: v\n    " + csiHead + "        secretName: db\n",
		},
		"flow style": {
			"  - {name: v, secret: {secretName: db} } # end\n",
			`  - {name: v, "csi": {"driver":"csi.keymount.dev","readOnly":true,"volumeAttributes":{"secretName":"db"}} } # end` + "\n",
		},
		"sources that cannot collide": {
			"  - name: v\n    projected:\n      sources:\n      - secret: {name: a}\n      - secret: {name: b, items: [{key: k, path: b/k}]}\n",
			"  - name: v\n    " + csiHead + "        secretName1: a\n        secretName2: b\n        sources: |\n          - secret:\n              nameFrom: secretName1\n" +
				"          - secret:\n              nameFrom: secretName2\n              items:\n                - key: k\n                  path: b/k\n",
		},
	}
}

func TestTextOfConversions(t *testing.T) {
	for name, c := range conversions() {
		t.Run(name, func(t *testing.T) {
			assert.Equal(t, head+c[1], run(t, head+c[0]).Text)
			windows := func(s string) string { return manifest.BOM + strings.ReplaceAll(head+s, "\n", "\r\n") }
			assert.Equal(t, windows(c[1]), run(t, windows(c[0])).Text)
			assert.Equal(t, head+c[1], run(t, head+c[1]).Text, "a second run")

			asJSON, err := yaml.YAMLToJSON([]byte(head + c[0]))
			require.NoError(t, err)
			assert.Len(t, run(t, string(asJSON)).Converted, 1)
		})
	}
}

func TestModesStayExact(t *testing.T) {
	for written, want := range map[string]string{"0400": "0400", "0o440": "0440", "256": "0400", "420": "0644", "400": "0620", "0x100": "0400", "0": "0000"} {
		result := run(t, head+"  - {name: v, secret: {secretName: db, defaultMode: "+written+"}}")
		assert.Equal(t, want, result.Converted[0].CSI.VolumeAttributes["defaultMode"], written)
	}
}

func TestLeavesAloneWhatWouldDiffer(t *testing.T) {
	subPath := strings.Replace(head, "mountPath: /v", "mountPath: /v, subPath: k", 1)
	for text, want := range map[string]string{
		head + "  - {name: v, projected: {sources: [{serviceAccountToken: {path: t}}]}}":                                                                "serviceAccountToken",
		head + "  - {name: v, projected: {sources: [{downwardAPI: {items: [{path: p, fieldRef: {fieldPath: metadata.annotations}}]}}]}}":                "kubelet adds annotations",
		head + "  - {name: v, configMap: {name: scripts, defaultMode: 0755}}":                                                                           "executable",
		head + "  - {name: v, secret: {secretName: db, items: [{key: a, path: p}, {key: b, path: p}]}}":                                                 "also given by",
		head + "  - {name: v, projected: {sources: [{secret: {name: db, namespace: other}}]}}":                                                          `"namespace"`,
		head + "  - {name: v, secret: {secretName: db, item: [{key: a, path: a}]}}":                                                                     `"item"`,
		head + "  - {name: v, secret: {secretName: db, defaultMode: \"0400\"}}":                                                                         "without quotes",
		head + "  - {name: v, secret: &s {secretName: db}}":                                                                                             "anchor",
		head + "  - &v {name: v, secret: {secretName: db}}\n  - {<<: *v, name: w}":                                                                      "anchor",
		head + "  - {name: v, secret: {secretName: db}}\n  os: {name: windows}":                                                                         "Windows",
		subPath + "  - {name: v, secret: {secretName: db, optional: true}}":                                                                             "may match no file",
		subPath + "  - {name: v, secret: {secretName: db, optional: true, items: [{key: k, path: k}]}}":                                                 "may match no file",
		subPath + "  - {name: v, secret: {secretName: db}}\n---\n{kind: Secret, metadata: {name: db}}":                                                  "may match no file",
		"{kind: Prometheus, metadata: {name: p}, spec: {volumes: [{name: v, secret: {secretName: db}}]}}":                                               "mounts are unknown",
		head + "  - {name: v, projected: {sources: [{downwardAPI: {items: [{path: p, resourceFieldRef: {containerName: c, resource: limits.cpu}}]}}]}}": "limit",
	} {
		result := run(t, text)
		assert.Equal(t, text, result.Text)
		require.ErrorContains(t, errors.Join(result.Skipped...), want, text)
	}
}

func TestVolumesSharedByAnAlias(t *testing.T) {
	pods := func(mount string) string {
		return "kind: List\nitems:\n- kind: Pod\n  metadata: {name: a}\n  spec:\n    containers: [{name: c}]\n    volumes: &all\n    - name: v\n      secret: {secretName: db, optional: true}\n" +
			"- {kind: Pod, metadata: {name: b}, spec: {volumes: *all, containers: [{name: c, volumeMounts: [{name: v, mountPath: /v" + mount + "}]}]}}\n"
	}
	assert.Len(t, run(t, pods("")).Converted, 2)
	assert.Len(t, run(t, pods(", subPath: k")).Skipped, 2)
}

func TestMoreNamesThanNumberedAttributes(t *testing.T) {
	var text strings.Builder
	text.WriteString(head + "  - name: v\n    projected:\n      sources:\n")
	for i := range 10 {
		fmt.Fprintf(&text, "      - secret: {name: s%d}\n", i)
	}
	result := run(t, text.String())
	assert.Contains(t, result.Text, "name: s9\n")
	require.ErrorContains(t, errors.Join(result.Notes...), `kustomize cannot rewrite the name "s9"`)
}

func TestAnEditThatWouldBreakTheFileIsAnError(t *testing.T) {
	set, err := manifest.Parse("f.yaml", []byte(head+"  - name: v\n    ? secret\n    : secretName: db\n"), manifest.Options{})
	require.NoError(t, err)
	_, err = migrate.Run(set, spec.DriverName)
	require.ErrorContains(t, err, "cannot edit")
}

// The example, written in random styles with comments all over, converts to the
// same attributes and loses no comment.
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
		require.Len(t, result.Converted, len(want), text.String())
		for i, v := range result.Converted {
			require.Equal(t, want[i].CSI, v.CSI)
		}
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
			require.True(t, strings.HasPrefix(result.Text, head))
			require.Equal(t, result.Text, run(t, result.Text).Text, "a second run")
		}
	})
}
