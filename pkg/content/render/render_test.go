package render_test

import (
	"fmt"
	"maps"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/keymount/keymount/pkg/content/render"
	"github.com/keymount/keymount/pkg/content/spec"
	"github.com/keymount/keymount/pkg/content/tree"
	"github.com/keymount/keymount/pkg/fault"
)

type (
	attributes = map[string]string
	files      = map[string]string
	objects    = map[spec.Ref]map[string][]byte
)

func sources(text string) attributes { return attributes{"sources": text} }

func secret(name string) spec.Ref { return spec.Ref{Kind: spec.Secret, Namespace: "ns", Name: name} }
func configMap(name string) spec.Ref {
	return spec.Ref{Kind: spec.ConfigMap, Namespace: "ns", Name: name}
}

func data(pairs ...string) map[string][]byte {
	m := map[string][]byte{}
	for i := 0; i < len(pairs); i += 2 {
		m[pairs[i]] = []byte(pairs[i+1])
	}
	return m
}

func manyKeys(n, size int) map[string][]byte {
	m, value := make(map[string][]byte, n), []byte(strings.Repeat("v", size))
	for i := range n {
		m[fmt.Sprint("key", i)] = value
	}
	return m
}

// repeat joins n copies of a format that takes the copy's number.
func repeat(n int, format string) string {
	var text strings.Builder
	for i := range n {
		fmt.Fprintf(&text, format, i)
	}
	return text.String()
}

func binding() render.Binding {
	return render.Binding{Namespace: "ns", PodName: "web-1", NodeName: "node1", Ordinal: "1"}
}

// inputs are what most tests render from. Each Secret value starts with "hunter".
func inputs() render.Inputs {
	return render.Inputs{
		Objects: objects{
			secret("db"):        data("username", "hunter1", "password", "hunter2"),
			secret("a"):         data("token", "hunterA"),
			secret("b"):         data("token", "hunterB"),
			secret("empty"):     data(),
			secret("db-1"):      data("web-1.key", "hunter3"),
			configMap("config"): data("host", "db.local", "username", "guest", "template", "${host}:${port:-5432}"),
		},
		Pod:               examplePod(),
		NodePublishSecret: data("token", "hunterN"),
	}
}

func plan(t testing.TB, a attributes, b render.Binding) *render.Plan {
	t.Helper()
	s, err := spec.Parse(a)
	require.NoError(t, err)
	p, err := render.NewPlan(s, b)
	require.NoError(t, err)
	return p
}

func mustRender(t *testing.T, a attributes, b render.Binding, in render.Inputs) *tree.Tree {
	t.Helper()
	got, err := plan(t, a, b).Render(in)
	require.NoError(t, err)
	checkTree(t, got)
	return got
}

func contents(t *tree.Tree) files {
	all := files{}
	for _, file := range t.Files {
		all[file.Path] = string(file.Data)
	}
	return all
}

type outcome struct {
	sources string
	want    files
}

func checkOutcomes(t *testing.T, cases map[string]outcome) {
	t.Helper()
	for name, c := range cases {
		t.Run(name, func(t *testing.T) {
			assert.Equal(t, c.want, contents(mustRender(t, sources(c.sources), binding(), inputs())))
		})
	}
}

type failure struct {
	sources string
	reason  fault.Reason
	want    string
}

// checkFailures expects exactly one fault of each case, which shows no value.
func checkFailures(t *testing.T, in render.Inputs, cases map[string]failure) {
	t.Helper()
	for name, c := range cases {
		t.Run(name, func(t *testing.T) {
			got, err := plan(t, sources(c.sources), binding()).Render(in)
			require.ErrorContains(t, err, c.want)
			assert.Nil(t, got)
			assert.Equal(t, c.reason, fault.ReasonOf(err))
			assert.Len(t, spec.Split(err), 1, err.Error())
			assert.NotContains(t, err.Error(), "hunter")
		})
	}
}

func TestShorthandPublishesOnlySelectedKeys(t *testing.T) {
	got := mustRender(t, attributes{"secretName": "db", "items": "- key: username\n  path: testing/secret\n"}, binding(), inputs())
	assert.Equal(t, &tree.Tree{
		Files:   []tree.File{{Path: "testing/secret", Data: []byte("hunter1"), Perm: tree.Perm{Mode: 0o644}}},
		DirPerm: tree.Perm{Mode: 0o755},
	}, got)
}

func TestBytesAreExactAndShared(t *testing.T) {
	values := data("newline", "x\r\n", "empty", "", "binary", "\xff\x00\xfe", ".hidden", "${A}")
	values["nil"] = nil
	got := mustRender(t, attributes{"secretName": "s"}, binding(), render.Inputs{Objects: objects{secret("s"): values}})
	assert.Equal(t, files{"newline": "x\r\n", "empty": "", "nil": "", "binary": "\xff\x00\xfe", ".hidden": "${A}"}, contents(got))
	assert.Same(t, &values[".hidden"][0], &got.Files[0].Data[0])
}

func TestSources(t *testing.T) {
	checkOutcomes(t, map[string]outcome{
		"every key":    {"- secret: {name: db}", files{"username": "hunter1", "password": "hunter2"}},
		"empty object": {"- secret: {name: empty}", files{}},
		"directories": {
			"- secret: {name: a, directory: x/y}\n- secret: {name: b, directory: x, items: [{key: token, path: t}]}\n- nodePublishSecret: {}",
			files{"x/y/token": "hunterA", "x/t": "hunterB", "token": "hunterN"},
		},
		"one key twice":   {"- secret: {name: a, items: [{key: token, path: a}, {key: token, path: a.b/c}]}", files{"a": "hunterA", "a.b/c": "hunterA"}},
		"optional object": {"- secret: {name: gone, optional: true}\n- configMap: {name: gone, optional: true, items: [{key: k, path: k}]}", files{}},
		"optional source": {"- secret: {name: a, optional: true, items: [{key: gone, path: g}, {key: token, path: t}]}", files{"t": "hunterA"}},
		"optional item":   {"- secret: {name: a, items: [{key: gone, path: g, optional: true}, {key: token, path: t}]}", files{"t": "hunterA"}},
		"per pod":         {"- secret: {name: db-$(POD_ORDINAL), items: [{key: $(POD_NAME).key, path: k}]}", files{"k": "hunter3"}},
		"override":        {"- secret: {name: a}\n- secret: {name: b, override: true}", files{"token": "hunterB"}},
		"override beside": {"- secret: {name: b}\n- secret: {name: a}\n  override: true", files{"token": "hunterA"}},
		"override twice":  {"- secret: {name: a}\n- secret: {name: b, override: true}\n- file: {path: token, template: x, override: true}", files{"token": "x"}},
		"absent override": {"- secret: {name: a}\n- secret: {name: gone, optional: true, override: true, items: [{key: k, path: token}]}", files{"token": "hunterA"}},
		"absent rival":    {"- secret: {name: a}\n- secret: {name: b, items: [{key: gone, path: token, optional: true}]}", files{"token": "hunterA"}},
	})
}

func TestFailures(t *testing.T) {
	in := inputs()
	in.NodePublishSecret = nil
	in.Objects[secret("escapes")] = data("../x", "hunter", "z/z", "hunter")
	in.Objects[secret("reserved")] = data("..data", "hunter")
	in.Objects[secret("dot")] = data(".", "hunter")
	checkFailures(t, in, map[string]failure{
		"object": {
			"- secret: {name: a}\n- configMap: {name: gone}", fault.Missing,
			`sources[1].configMap (line 2): ConfigMap "ns/gone" does not exist; create it, or set optional: true`,
		},
		"object, once":        {"- secret: {name: gone, items: [{key: a, path: a}, {key: b, path: b}]}", fault.Missing, "does not exist"},
		"object of optionals": {"- secret: {name: gone, items: [{key: a, path: a, optional: true}]}", fault.Missing, "does not exist"},
		"other namespace":     {"- secret: {name: db, namespace: other}", fault.Missing, `Secret "other/db"`},
		"key": {
			"- secret: {name: db, items: [{key: pasword, path: p}]}", fault.Missing,
			`sources[0].secret.items[0].key (line 1): Secret "ns/db" has no key "pasword" (did you mean "password"?); add the key`,
		},
		"key of empty": {"- secret: {name: empty, items: [{key: k, path: p}]}", fault.Missing, `has no key "k"`},
		"required key": {"- secret: {name: a, optional: true, items: [{key: k, path: p, optional: false}]}", fault.Missing, `has no key "k"`},
		"not passed":   {"- nodePublishSecret: {}", fault.Missing, "set the volume's csi.nodePublishSecretRef"},
		"one key in two": {
			"- secret: {name: a}\n- secret: {name: b}", fault.Collision,
			`sources[1].secret (line 2): the file "token" from Secret "ns/b" is also given by sources[0].secret (line 1) from Secret "ns/a"`,
		},
		"override too early": {"- secret: {name: a, override: true}\n- secret: {name: b}", fault.Collision, "mark the later source override: true"},
		"within a source": {
			"- secret: {name: db, override: true, items: [{key: username, path: a}, {key: password, path: ./a}]}", fault.Collision,
			"also given by sources[0].secret.items[0]",
		},
		"file and directory": {
			"- secret: {name: a}\n- file: {path: token.b, template: x}\n- file: {path: token/b, template: x, override: true}", fault.Collision,
			`sources[2].file (line 3): "token/b" needs a directory where sources[0].secret (line 1) puts the file "token" from Secret "ns/a"`,
		},
		"key that escapes": {"- secret: {name: escapes, directory: d}", fault.Invalid, `key "../x" of Secret "ns/escapes"`},
		"reserved key":     {"- secret: {name: reserved}", fault.Invalid, `starts with ".."`},
		"dot as key":       {"- secret: {name: dot, directory: d}", fault.Invalid, "is no file name"},
		"key too deep":     {"- secret: {name: a, directory: " + strings.Repeat("d/", 32) + "}", fault.Limit, "depth of 33"},
	})
}

func TestMissingIsReportedBesideOtherFaults(t *testing.T) {
	in := inputs()
	in.Objects[secret("many")] = manyKeys(6000, 1)
	for other, text := range map[fault.Reason]string{
		fault.Collision: strings.Repeat("- secret: {name: a}\n", 50),
		fault.Invalid:   repeat(50, "- file: {path: f%d, template: '${A}'}\n"),
		fault.Limit:     repeat(2, "- secret: {name: many, directory: d%d}\n"),
	} {
		for _, missing := range []string{"- secret: {name: gone}", "- file: {path: m, format: json, envFrom: [{secretRef: {name: gone}}]}"} {
			_, err := plan(t, sources(text+missing), binding()).Render(in)
			assert.True(t, fault.Has(err, other), err)
			assert.True(t, fault.Has(err, fault.Missing), err)
		}
	}
}

func TestSizeLimits(t *testing.T) {
	in := render.Inputs{Objects: objects{secret("many"): manyKeys(spec.MaxFiles, 1), secret("large"): manyKeys(16, 1<<20)}}
	assert.Len(t, mustRender(t, sources("- secret: {name: many}"), binding(), in).Files, spec.MaxFiles)
	assert.Len(t, mustRender(t, sources("- secret: {name: large}"), binding(), in).Files, 16)
	checkFailures(t, in, map[string]failure{
		"files":     {"- secret: {name: many}\n- file: {path: f, template: x}", fault.Limit, "limit of 10000 files"},
		"overrides": {"- &s {secret: {name: many, override: true}}" + strings.Repeat("\n- *s", 20_000), fault.Limit, "limit of 10000 files"},
		"content":   {"- secret: {name: large}\n- file: {path: f, template: x}", fault.Limit, "limit of 16 MiB of content"},
		"one key":   {"- secret: {name: large, items: [" + repeat(17, "{key: key0, path: p%d},") + "]}", fault.Limit, "limit of 16 MiB of content"},
	})
}

func TestPermissions(t *testing.T) {
	type perm = tree.Perm
	for name, c := range map[string]struct {
		fsGroup   *int64
		defaults  attributes
		item      string
		file, dir perm
	}{
		"defaults":     {nil, nil, "", perm{Mode: 0o644}, perm{Mode: 0o755}},
		"exact":        {nil, attributes{"defaultMode": "0400", "dirMode": "0700"}, "", perm{Mode: 0o400}, perm{Mode: 0o700}},
		"item wins":    {nil, attributes{"defaultUser": "1", "defaultGroup": "2"}, "mode: 0, user: 3, group: 0", perm{UID: 3}, perm{Mode: 0o755, UID: 1, GID: 2}},
		"fsGroup":      {new(int64(7)), attributes{"dirMode": "0700"}, "mode: 0400", perm{Mode: 0o440, GID: 7}, perm{Mode: 0o2750, GID: 7}},
		"fsGroup zero": {new(int64(0)), nil, "mode: 0", perm{Mode: 0o440}, perm{Mode: 0o2755}},
		"defaultUser": {
			new(int64(1000)), attributes{"defaultUser": "1000", "defaultMode": "0400", "dirMode": "0700"}, "",
			perm{Mode: 0o400, UID: 1000, GID: 1000}, perm{Mode: 0o700, UID: 1000, GID: 1000},
		},
		"root is named": {new(int64(7)), nil, "mode: 0600, user: 0", perm{Mode: 0o600, GID: 7}, perm{Mode: 0o2755, GID: 7}},
		"named group":   {new(int64(7)), attributes{"defaultGroup": "8"}, "mode: 0400, group: 9", perm{Mode: 0o440, GID: 9}, perm{Mode: 0o2755, GID: 8}},
		"group alone":   {nil, nil, "mode: 0400, group: 9", perm{Mode: 0o400, GID: 9}, perm{Mode: 0o755}},
	} {
		t.Run(name, func(t *testing.T) {
			a := sources(fmt.Sprintf(`
- secret: {name: a, items: [{key: token, path: a, %s}]}
- downwardAPI: {items: [{path: b, fieldRef: {fieldPath: metadata.name}, %[1]s}]}
- file: {path: c, template: x, %[1]s}`, c.item))
			maps.Copy(a, c.defaults)
			b := binding()
			b.FSGroup = c.fsGroup
			got := mustRender(t, a, b, inputs())
			require.Len(t, got.Files, 3)
			for _, file := range got.Files {
				assert.Equal(t, c.file, file.Perm, file.Path)
			}
			assert.Equal(t, c.dir, got.DirPerm)
		})
	}
}

func TestPlan(t *testing.T) {
	p := plan(t, sources(`
- configMap: {name: n-$(NODE_NAME)}
- secret: {name: a, namespace: other}
- configMap: {name: n-node1, namespace: ns}`), binding())
	assert.Equal(t, []spec.Ref{configMap("n-node1"), {Kind: spec.Secret, Namespace: "other", Name: "a"}}, p.Refs())
	assert.False(t, p.UsesPod() || p.UsesNodePublishSecret())

	p = plan(t, sources(`
- nodePublishSecret: {items: [{key: $(POD_NAME), path: k}]}
- file: {path: f, format: json, env: [{name: A, valueFrom: {fieldRef: {fieldPath: metadata.name}}}]}`), binding())
	assert.Empty(t, p.Refs())
	assert.True(t, p.UsesPod() && p.UsesNodePublishSecret())
	_, err := p.Render(render.Inputs{})
	assert.ErrorContains(t, err, "fields of its pod")
}

func TestRefusedPlans(t *testing.T) {
	for want, b := range map[string]render.Binding{
		"secretName: $(POD_ORDINAL) needs the label apps.kubernetes.io/pod-index": {PodName: "p"},
		"gives no valid object name":      {PodName: strings.Repeat("p", 253), Ordinal: "0"},
		`subPath "../x" is no clean path`: {PodName: "p", Ordinal: "0", SubPaths: []string{"../x"}},
		`mount point "/" is no clean`:     {PodName: "p", Ordinal: "0", MountPoints: []tree.Pin{{Path: "/"}}},
		"limit of 10000 subPaths":         {PodName: "p", Ordinal: "0", SubPaths: make([]string, spec.MaxFiles+1)},
	} {
		s, err := spec.Parse(attributes{"secretName": "$(POD_NAME)-$(POD_ORDINAL)"})
		require.NoError(t, err)
		_, err = render.NewPlan(s, b)
		assert.ErrorContains(t, err, want)
	}
}

func BenchmarkRender(b *testing.B) {
	run := func(name, text string, keys, size int) {
		b.Run(fmt.Sprint(name, "/keys=", keys), func(b *testing.B) {
			p, in := plan(b, sources(text), binding()), render.Inputs{Objects: objects{secret("s"): manyKeys(keys, size)}}
			b.ReportAllocs()
			for b.Loop() {
				if _, err := p.Render(in); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
	for _, n := range []int{4, 1000, 10_000} {
		run("all", "- secret: {name: s}", n, 1024)
		run("directory", "- secret: {name: s, directory: d}", n, 1024)
		run("dotenv", "- file: {path: f, format: dotenv, envFrom: [{secretRef: {name: s}}]}", n, 32)
		run("template", "- file: {path: f, envFrom: [{secretRef: {name: s}}], template: '"+repeat(n, "a=${key%d} ")+"'}", n, 32)
	}
}

func BenchmarkBindAndPlan(b *testing.B) {
	s, err := spec.Parse(attributes{"secretName": "s"})
	require.NoError(b, err)
	pod := examplePod()
	b.ReportAllocs()
	for b.Loop() {
		bound, err := render.Bind(&spec.Spec{}, pod, "v", spec.Parse)
		if err == nil {
			_, err = render.NewPlan(s, bound)
		}
		if err != nil {
			b.Fatal(err)
		}
	}
}
