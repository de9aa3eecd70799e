package manifest_test

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/text/encoding/unicode"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"

	"github.com/keymount/keymount/pkg/cli/manifest"
)

const (
	secret     = "apiVersion: v1\nkind: Secret\nmetadata:\n  name: db\ndata:\n  a: b2xk\n  b: /w==\nstringData:\n  a: |\n    new\n"
	secretJSON = `{"apiVersion":"v1","kind":"Secret","metadata":{"name":"db"},"data":{"a":"b2xk","b":"\/w=="},"stringData":{"a":"new\n"}}`
	podSpec    = "{containers: [{name: c}], volumes: [{name: v, emptyDir: {}}]}"
)

func parse(t *testing.T, text string) *manifest.Set {
	t.Helper()
	set, err := manifest.Parse("f.yaml", []byte(text), manifest.Options{})
	require.NoError(t, err)
	return set
}

func TestEveryFormGivesTheSameSecret(t *testing.T) {
	utf16, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(secret)
	require.NoError(t, err)
	for name, text := range map[string]string{
		"plain":           secret,
		"CRLF":            strings.ReplaceAll("---\n"+secret, "\n", "\r\n"),
		"BOM":             manifest.BOM + secret,
		"joined by cat":   "kind: Namespace\n---\n" + manifest.BOM + secret,
		"UTF-16":          utf16,
		"empty documents": "---\n# Source: empty.yaml\n---\n\n--- # here\n" + secret + "...\n---\nnull\n",
		"directive":       "%YAML 1.2\n---\n" + secret,
		"unrelated":       "replicas: 3\n---\napiVersion: example.com/v1\nkind: Secret\nmetadata: {name: db}\n---\n" + secret,
		"JSON":            secretJSON,
		"JSON stream":     "{\n\t\"kind\": \"Namespace\", \"note\": \"\\ud83d\\ude00\"\n}" + secretJSON,
		"JSON array":      "[" + secretJSON + "]",
		"List":            "kind: List\nitems:\n- kind: List\n  items: [" + strings.ReplaceAll(secretJSON, `\/`, "/") + "]",
		"typed list":      `{"kind":"SecretList","items":[` + strings.Replace(secretJSON, `"kind":"Secret",`, "", 1) + "]}",
		"merge key":       "kind: Secret\nmetadata: {name: db, labels: &l {a: eA==, b: /w==}}\ndata: {a: bmV3Cg==, <<: *l}",
	} {
		t.Run(name, func(t *testing.T) {
			set := parse(t, text)
			require.Len(t, set.Objects, 1)
			assert.Equal(t, `Secret "default/db"`, set.Objects[0].String())
			data, err := set.Objects[0].Data()
			require.NoError(t, err)
			assert.Equal(t, map[string][]byte{"a": []byte("new\n"), "b": {0xff}}, data)
		})
	}
}

// kubectl turns YAML into JSON with this library, and the API server decodes that.
func TestScalarsAgreeWithKubectl(t *testing.T) {
	scalars := strings.Fields(`x yes No on y "yes" true TRUE ~ null 0123 0o17 0x1F 089 1_000 1.10 1e3 3.0 -7 +7 1:30 2001-02-03
		2001-02-03T04:05:06Z '0400' 0400 256 4294967296 = <x> "a\tb" [] {} 1.2.3 0b11`)
	for _, scalar := range append(scalars, "", "!!str 12", "!!binary eA==") {
		for _, field := range []string{"nodeName: %s", "hostPID: %s", "priority: %s", "nodeSelector:\n    %s: x"} {
			text := "kind: Pod\nmetadata: {name: p}\nspec:\n  serviceAccountName: a\n  volumes: []\n  " + fmt.Sprintf(field, scalar)
			asJSON, err := yaml.YAMLToJSON([]byte(text))
			if err != nil {
				continue // Not every scalar can be a key.
			}
			var want corev1.Pod
			wantErr := json.Unmarshal(asJSON, &want)
			w := parse(t, text).Workloads[0]
			if assert.Equal(t, wantErr != nil, w.Err != nil, text) && wantErr == nil {
				assert.Equal(t, want.Spec, w.Template.Spec, text)
			}
		}
	}
}

func TestFaultsHaveLinesAndNoValues(t *testing.T) {
	const head = "kind: Namespace\n---\nkind: Secret\nmetadata: {name: db}\n"
	for text, want := range map[string]string{
		"data:\n  a: hunter2!":                          `f.yaml:6: Secret "default/db": data.a must be base64`,
		"stringData:\n  a: 22222":                       "f.yaml:6: Secret \"default/db\": stringData.a must be a string; put it in quotes",
		"stringData:\n  a: {hunter2}":                   "f.yaml:6: Secret \"default/db\": stringData.a must be a string",
		"stringData:\n  a: *hunter2":                    "f.yaml:6: invalid YAML: an alias has no anchor",
		"stringData:\n  a: @hunter2":                    "f.yaml:6: invalid YAML",
		"stringData:\n  a: x\n  a: hunter2":             `f.yaml:7: Secret "default/db": "a" is already set on line 6`,
		"stringData:\n  hunter2 x: z":                   "f.yaml:6: Secret \"default/db\": a key may hold only",
		"stringData:\n  hunter2 x: 1":                   "f.yaml:6: Secret \"default/db\": a key may hold only",
		"stringdata:\n  a: hunter2":                     `f.yaml:5: Secret "default/db": a Secret has no such field (did you mean "stringData"?)`,
		"stringData: hunter2":                           "f.yaml:5: Secret \"default/db\": stringData must be a mapping",
		"stringData:\n  a: hunter2\xe9":                 "f.yaml:6: the text is not UTF-8",
		"---\napiVersion: v1\nkind: secret":             `f.yaml:6: "secret" is no kind`,
		"---\nhunter2":                                  "f.yaml:6: this is text",
		"---\nKind: Pod\nspec: {}":                      `f.yaml:6: this object has no "kind"`,
		"---\na: &a [*a]":                               "f.yaml:6: aliases make",
		"data: {a: " + strings.Repeat("A", 2<<20) + "}": "the API server accepts 1048576",
	} {
		set, err := manifest.Parse("f.yaml", []byte(head+text), manifest.Options{})
		if err == nil {
			_, err = set.Objects[0].Data()
		}
		require.ErrorContains(t, err, want)
		assert.NotRegexp(t, "hunter2|22222", err.Error())
	}
}

func TestASyntaxErrorHidesNoOtherDocument(t *testing.T) {
	set, err := manifest.Parse("f.yaml", []byte("a: b: c\n---\n"+secret+"---\nx: 1\na: b: c\n"), manifest.Options{})
	require.ErrorContains(t, err, "f.yaml:1:")
	require.ErrorContains(t, err, "f.yaml:15:")
	assert.Equal(t, "f.yaml:3", set.Objects[0].Position().String())
}

func TestAliasBombIsRefused(t *testing.T) {
	var text strings.Builder
	text.WriteString("kind: Pod\na0: &a0 [x]\n")
	for i := 1; i < 40; i++ {
		fmt.Fprintf(&text, "a%d: &a%[1]d [*a%[2]d, *a%[2]d, *a%[2]d]\n", i, i-1)
	}
	_, err := manifest.Parse("f.yaml", []byte(text.String()), manifest.Options{})
	require.ErrorContains(t, err, "aliases make")
}

func TestWorkloadsOfAnyKind(t *testing.T) {
	template := "template: {spec: " + podSpec + "}"
	for kind, c := range map[string]struct{ body, pod string }{
		"Pod":         {"spec: " + podSpec, "w"},
		"PodTemplate": {template, "w-xxxxx"},
		"Deployment":  {"spec: {" + template + "}", "w-xxxxx"},
		"StatefulSet": {"spec: {ordinals: {start: 5}, " + template + "}", "w-5"},
		"CronJob":     {"spec: {jobTemplate: {spec: {" + template + "}}}", "w-xxxxx"},
		"JobSet":      {"spec: {replicatedJobs: [{template: {spec: {" + template + "}}}]}", "w-xxxxx"},
	} {
		set := parse(t, "kind: "+kind+"\nmetadata: {name: w, namespace: ns}\n"+c.body)
		require.Len(t, set.Workloads, 1, kind)
		require.NoError(t, set.Workloads[0].Err)
		pod := set.Workloads[0].Pod(0)
		assert.Equal(t, []string{"ns", c.pod, "default", "v"}, []string{pod.Namespace, pod.Name, pod.Spec.ServiceAccountName, pod.Spec.Volumes[0].Name})
	}
}

func TestAPIServerDefaults(t *testing.T) {
	pod := parse(t, `{kind: Pod, metadata: {name: p}, spec: {serviceAccount: old, volumes: [],
 containers: [{resources: {limits: {cpu: 2, memory: 1Gi}, requests: {cpu: 0.5}}}]}}`).Workloads[0].Pod(0)
	requests := pod.Spec.Containers[0].Resources.Requests
	assert.Equal(t, []string{"old", "500m", "1Gi"}, []string{pod.Spec.ServiceAccountName, requests.Cpu().String(), requests.Memory().String()})
}

func TestLoadPaths(t *testing.T) {
	dir := t.TempDir()
	require.NoError(t, os.MkdirAll(filepath.Join(dir, "sub", "empty"), 0o700))
	for _, name := range []string{"a.yaml", "b.YML", "c.json", "notes.txt", "sub/d.yaml"} {
		require.NoError(t, os.WriteFile(filepath.Join(dir, name), []byte(secretJSON), 0o600))
	}
	set, err := manifest.Load([]string{dir, filepath.Join(dir, "a.yaml"), "-"}, manifest.Options{Stdin: strings.NewReader(secret), Namespace: "ns"})
	require.NoError(t, err)
	require.Len(t, set.Objects, 4)
	assert.Equal(t, "ns", set.Objects[3].Namespace)

	set, err = manifest.Load([]string{filepath.Join(dir, "gone"), dir, filepath.Join(dir, "sub", "empty")}, manifest.Options{Recursive: true})
	require.ErrorIs(t, err, os.ErrNotExist)
	require.ErrorContains(t, err, "holds no .yaml")
	assert.Len(t, set.Objects, 4)

	_, err = manifest.Load([]string{"-"}, manifest.Options{Stdin: strings.NewReader(strings.Repeat(" ", manifest.MaxFileSize+1))})
	require.ErrorContains(t, err, "larger than 64 MiB")
}

func FuzzParse(f *testing.F) {
	f.Add(secret + "---\nkind: Pod\nspec: " + podSpec)
	f.Add("[" + secretJSON + "] {}")
	f.Add("kind: StatefulSet\na: &a {volumes: [~, {csi: {volumeAttributes: {1: 2}}}]}\nspec: {template: {spec: {<<: [*a]}}}")
	f.Fuzz(func(t *testing.T, text string) {
		set, _ := manifest.Parse("f.yaml", []byte(text), manifest.Options{})
		for _, o := range set.Objects {
			data, err := o.Data()
			require.NotEqual(t, data == nil, err == nil)
		}
		for _, w := range set.Workloads {
			require.Len(t, w.Pod(0).Spec.Volumes, len(w.Volumes))
		}
	})
}

func FuzzQuote(f *testing.F) {
	for _, s := range []string{"", "a/b.c", "no", "null", "0400", "1e3", ".inf", "a: b #c", "é\u2028\x00\n", "._1", "<<"} {
		f.Add(s)
	}
	f.Fuzz(func(t *testing.T, s string) {
		s = strings.ToValidUTF8(s, "?")
		var got []any
		require.NoError(t, yaml.Unmarshal([]byte("["+manifest.Quote(s)+"]"), &got))
		require.Equal(t, []any{s}, got)
	})
}
