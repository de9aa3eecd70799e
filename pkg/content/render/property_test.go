package render_test

import (
	"fmt"
	"io/fs"
	"math/rand/v2"
	"path"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.yaml.in/yaml/v3"
	kyaml "sigs.k8s.io/yaml"

	"github.com/keymount/keymount/pkg/content/render"
	"github.com/keymount/keymount/pkg/content/spec"
	"github.com/keymount/keymount/pkg/content/tree"
	"github.com/keymount/keymount/pkg/fault"
)

// checkTree asserts what a writer relies on, without the product's own path checks.
func checkTree(t *testing.T, got *tree.Tree) {
	t.Helper()
	isFile := map[string]bool{}
	checkPath := func(at, previous string) {
		require.Greater(t, at, previous)
		require.True(t, fs.ValidPath(strings.ToValidUTF8(at, "?")) && at != ".", at)
		require.False(t, strings.HasPrefix(at, "..") || strings.Contains(at, "\x00"), at)
		require.Less(t, strings.Count(at, "/"), spec.MaxDepth)
		require.LessOrEqual(t, len(at), spec.MaxPathBytes)
		for ; at != "."; at = path.Dir(at) {
			require.LessOrEqual(t, len(path.Base(at)), spec.MaxNameBytes)
			require.False(t, isFile[path.Dir(at)], "%s lies below a file", at)
		}
	}
	size, previous := 0, ""
	for _, file := range got.Files {
		checkPath(file.Path, previous)
		require.LessOrEqual(t, file.Perm.Mode, uint32(0o777))
		require.GreaterOrEqual(t, min(file.Perm.UID, file.Perm.GID), 0)
		isFile[file.Path], previous, size = true, file.Path, size+len(file.Data)
	}
	require.LessOrEqual(t, len(got.Files), spec.MaxFiles)
	require.LessOrEqual(t, size, spec.MaxBytes)
	previous = ""
	for _, pin := range got.Pins {
		checkPath(pin.Path, previous)
		require.False(t, pin.Dir && isFile[pin.Path], pin.Path)
		previous = pin.Path
	}
}

// exampleSources can be combined in any order.
func exampleSources() []string {
	return []string{
		"- secret:\n    name: db\n    items:\n      - key: username\n        path: testing/secret\n        mode: 0400\n        user: 999\n",
		"- secret:\n    name: db-$(POD_ORDINAL)\n    directory: tls\n",
		"- configMap:\n    name: gone\n    optional: true\n",
		"- nodePublishSecret:\n    items:\n    - key: token\n      path: \"1.10\"\n",
		"- downwardAPI:\n    items:\n      - path: pod/app\n        fieldRef:\n          fieldPath: metadata.labels['app']\n",
		"- file:\n    path: values.yaml\n    template: |\n      # kept\n      db:\n\n        password: ${password}\n    envFrom:\n      - secretRef:\n          name: db\n",
		"- file:\n    path: .env\n    format: dotenv\n    env:\n      - name: A\n        value: \"a: b # c\"\n",
	}
}

func flowStyle(t *testing.T, text string) string {
	t.Helper()
	var document yaml.Node
	require.NoError(t, yaml.Unmarshal([]byte(text), &document))
	document.Content[0].Style = yaml.FlowStyle
	flow, err := yaml.Marshal(&document)
	require.NoError(t, err)
	return string(flow)
}

func TestTheWayOfWritingChangesNothing(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	pick := func(choices ...string) string { return choices[random.IntN(len(choices))] }
	in := inputs()
	for range 300 {
		var clean, text string
		all := exampleSources()
		for _, i := range random.Perm(len(all))[:1+random.IntN(len(all))] {
			clean += all[i]
			text += pick("", "\n", "# - secret: {name: db}\n") + strings.Replace(all[i], "\n", pick("\n", "  \n", " # why\n", "\n\n"), 1)
		}
		switch pick("block", "flow", "json") {
		case "flow":
			text = flowStyle(t, clean)
		case "json":
			converted, err := kyaml.YAMLToJSON([]byte(clean))
			require.NoError(t, err)
			text = strings.ReplaceAll(string(converted), ",", pick(",", ",\n\t")) + "\n"
		}
		margin, newline := pick("", " ", "        ", "\t"), pick("\n", "\r\n")
		lines := []string{pick("", "\ufeff"), pick("", newline)}
		for line := range strings.Lines(pick("", "---\n") + text + pick("", "\n\n", "# end\n")) {
			if line == "\n" {
				lines = append(lines, pick("", margin), newline)
			} else {
				lines = append(lines, margin, strings.TrimSuffix(line, "\n"), newline)
			}
		}
		written := strings.Join(lines, "")

		s, err := spec.Parse(sources(written))
		require.NoError(t, err, "%q", written)
		p, err := render.NewPlan(s, binding())
		require.NoError(t, err)
		got, err := p.Render(in)
		require.NoError(t, err, "%q", written)
		require.Equal(t, mustRender(t, sources(clean), binding(), in), got, "%q", written)
	}
}

// A slip of one character is refused or changes something else: it never publishes a key that was not selected.
func TestNoTypoPublishesMoreKeys(t *testing.T) {
	const text = "- secret:\n    name: db\n    items:\n      - key: username\n        path: u\n"
	in, refused := inputs(), 0
	for i := range len(text) {
		for _, slip := range []string{"", "x", " " + text[i:i+1], text[i:i+1] + text[i:i+1], strings.ToUpper(text[i : i+1])} {
			s, err := spec.Parse(sources(text[:i] + slip + text[i+1:]))
			if err != nil {
				refused++
				continue
			}
			p, err := render.NewPlan(s, binding())
			require.NoError(t, err)
			if got, err := p.Render(in); err == nil {
				assert.NotContains(t, fmt.Sprint(contents(got)), "hunter2")
			}
		}
	}
	assert.Positive(t, refused)
}

func FuzzParseAndRender(f *testing.F) {
	for _, text := range append(exampleSources(), pinnedSources, "- &a {secret: {name: a}}\n- {<<: *a, override: true}") {
		f.Add("sources", text, "defaultMode", "0440", "tls", "token")
	}
	f.Add("secretName", "db", "items", `[{"key": "username", "path": "a/b", "mode": 256}]`, "a/b", "..data")
	f.Add("sources", "- secret: {nameFrom: secretName1}", "secretName1", "a", ".", "a/../b")
	in := inputs()

	f.Fuzz(func(t *testing.T, name1, text1, name2, text2, subPath, key string) {
		refused := func(err error) bool {
			for _, e := range spec.Split(err) {
				require.NotEqual(t, fault.Internal, fault.ReasonOf(e), e)
			}
			return err != nil
		}
		s, err := spec.Parse(attributes{name1: text1, name2: text2})
		if refused(err) {
			return
		}
		in.Objects[secret("a")] = data(key, "value")
		for _, subPaths := range [][]string{nil, {subPath}} {
			b := binding()
			b.SubPaths = subPaths
			p, err := render.NewPlan(s, b)
			if refused(err) {
				return
			}
			require.LessOrEqual(t, len(p.Refs()), spec.MaxObjects)
			checkTree(t, p.Empty())
			if got, err := p.Render(in); !refused(err) {
				checkTree(t, got)
			}
		}
	})
}
