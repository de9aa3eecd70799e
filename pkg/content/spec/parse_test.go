package spec_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/keymount/keymount/pkg/content/spec"
	"github.com/keymount/keymount/pkg/fault"
)

type attributes = map[string]string

func sources(text string) attributes { return attributes{"sources": text} }
func items(text string) attributes   { return attributes{"secretName": "s", "items": text} }
func option(name, text string) attributes {
	return attributes{"secretName": "s", name: text}
}
func file(fields string) attributes { return sources("- file: {path: f, " + fields + "}") }
func podItem(fields string) attributes {
	return sources("- downwardAPI: {items: [{path: f, " + fields + "}]}")
}

// repeat joins n copies of a format that takes the copy's number.
func repeat(n int, format string) string {
	var text strings.Builder
	for i := range n {
		fmt.Fprintf(&text, format, i)
	}
	return text.String()
}

func mustParse(t *testing.T, a attributes) *spec.Spec {
	t.Helper()
	s, err := spec.Parse(a)
	require.NoError(t, err)
	return s
}

type refusal struct {
	attributes attributes
	want       string
}

// checkRefusals expects exactly one fault of each case, so that no mistake is reported twice.
func checkRefusals(t *testing.T, reason fault.Reason, cases map[string]refusal) {
	t.Helper()
	for name, c := range cases {
		t.Run(name, func(t *testing.T) {
			s, err := spec.Parse(c.attributes)
			require.ErrorContains(t, err, c.want)
			assert.Nil(t, s)
			assert.Len(t, spec.Split(err), 1, err.Error())
			assert.Equal(t, reason, fault.ReasonOf(err))
			assert.Less(t, len(err.Error()), 700)
		})
	}
}

func TestRefusedAttributes(t *testing.T) {
	const list = "[{key: a, path: a}]"
	checkRefusals(t, fault.Invalid, map[string]refusal{
		"none":              {nil, "has no source; set the attribute secretName"},
		"only kubelet's":    {attributes{"csi.storage.k8s.io/pod.name": "p"}, "has no source"},
		"only items":        {attributes{"items": list}, "has no source"},
		"item":              {option("item", list), `unknown attribute "item" (did you mean "items"?)`},
		"Items":             {option("Items", list), `unknown attribute "Items" (did you mean "items"?)`},
		"misspelt source":   {attributes{"secretname": "s"}, `did you mean "secretName"?`},
		"misspelt numbered": {option("secretname2", "s"), `did you mean "secretName2"?`},
		"tenth name":        {option("secretName10", "s"), `unknown attribute "secretName10"`},
		"nothing near":      {option("colour", "red"), `unknown attribute "colour"; use from, sources, items`},
		"long name":         {option(strings.Repeat("x", 9000), "y"), "unknown attribute"},
		"empty items":       {items(""), "items: is empty"},
		"blank items":       {items("\ufeff \r\n\t"), "items: is empty"},
		"empty name":        {attributes{"secretName": ""}, "secretName: is empty"},
		"empty option":      {option("defaultMode", ""), "defaultMode: is empty"},
		"two shorthands":    {option("configMapName", "c"), "configMapName: cannot be used together with secretName"},
		"both forms":        {option("sources", "[{secret: {name: s}}]"), "sources: cannot be used together with secretName"},
		"items and sources": {attributes{"sources": "[{secret: {name: s}}]", "items": list}, "items: cannot be used together with sources"},
		"optional, sources": {attributes{"sources": "[{secret: {name: s}}]", "optional": "true"}, "optional: cannot be used together"},
		"unused name":       {option("configMapName3", "c"), "configMapName3: is not used; refer to it in sources with nameFrom: configMapName3"},
		"upper-case name":   {attributes{"secretName": "DB"}, `"DB" gives no valid object name`},
		"namespace in name": {attributes{"secretName": "other/db"}, "use sources and its namespace field"},
		"unknown variable":  {attributes{"secretName": "db-$(POD_ORDNAL)"}, `did you mean "$(POD_ORDINAL)"?`},
		"braces":            {attributes{"secretName": "db-${POD_NAME}"}, "unknown variable"},
		"boolean":           {option("optional", "yes"), "use true or false"},
		"layout":            {option("layout", "Plain"), `did you mean "plain"?`},
		"onSourceLoss":      {option("onSourceLoss", "delete"), "use keep or clear"},
		"clear and frozen":  {attributes{"secretName": "s", "onSourceLoss": "clear", "refresh": "false"}, "onSourceLoss: clear cannot be used with refresh"},
		"clear, delivered": {
			attributes{"sources": "[{file: {path: f, format: json, envFrom: [{nodePublishSecret: {}}]}}]", "onSourceLoss": "clear"},
			"clear cannot be used with nodePublishSecret",
		},
	})
}

func TestRefusedModesAndOwners(t *testing.T) {
	checkRefusals(t, fault.Invalid, map[string]refusal{
		"400":           {option("defaultMode", "400"), "mode 400 is decimal, which is 0620 in octal; write 0400 if you meant octal, or else 0620"},
		"440":           {option("defaultMode", "440"), "write 0440"},
		"444":           {items("[{key: a, path: a, mode: 444}]"), "items[0].mode (line 1): mode 444 is decimal"},
		"500":           {option("dirMode", "500"), "write 0500"},
		"644":           {option("defaultMode", "644"), "above 0777; write 0644"},
		"512":           {option("defaultMode", "512"), "above 0777"},
		"999":           {option("defaultMode", "999"), "above 0777; use permission bits only"},
		"setuid":        {option("defaultMode", "04755"), "above 0777"},
		"huge":          {option("defaultMode", strings.Repeat("9", 900)), "above 0777"},
		"not octal":     {option("defaultMode", "0648"), "is not a mode"},
		"negative mode": {option("defaultMode", "-1"), "is not a mode"},
		"symbolic":      {option("defaultMode", "u+r"), "is not a mode"},
		"user name":     {option("defaultUser", "postgres"), "is not a numeric ID"},
		"negative user": {option("defaultUser", "-1"), "is not a numeric ID"},
		"large group":   {option("defaultGroup", "2147483648"), "from 0 to 2147483647"},
		"octal user":    {items("[{key: a, path: a, user: 0100}]"), "without leading zeros"},
	})
}

func TestRefusedDocuments(t *testing.T) {
	checkRefusals(t, fault.Invalid, map[string]refusal{
		"empty list":      {items("[]"), "items (line 1): is an empty list"},
		"empty sources":   {sources("[]"), "is an empty list"},
		"null":            {items("null"), "has no value"},
		"marker only":     {items("---\n"), "has no value"},
		"comment only":    {items("# - key: a\n"), "holds only comments"},
		"scalar":          {items("username"), "must be a list"},
		"mapping":         {items("key: a\npath: a"), "must be a list"},
		"null entry":      {items("- {key: a, path: a}\n-\n"), "items[1] (line 2): has no value"},
		"scalar entry":    {items("- username"), "must be a mapping with fields from: key, path"},
		"null items":      {sources("- secret:\n    name: s\n    items:\n"), "sources[0].secret.items (line 3): has no value"},
		"empty items":     {sources("- secret: {name: s, items: []}"), "sources[0].secret.items (line 1): is an empty list"},
		"outdented items": {sources("- secret:\n    name: s\n  items: [{key: a, path: a}]"), `sources[0] (line 3): unknown field "items"`},
		"null key":        {items("[{key: null, path: a}]"), "in quotes if YAML would read it as null"},
		"list as key":     {items("[{key: [a], path: a}]"), "must be a single value"},
		"duplicate":       {items("- key: a\n  path: a\n  key: b"), `items[0] (line 3): has the field "key" twice`},
		"two documents":   {items("- {key: a, path: a}\n---\n- {key: b, path: b}"), "items (line 2): holds a second YAML document"},
		"syntax":          {items("- key: a\n  path: b: c"), "items (line 2): is not valid YAML or JSON"},
		"trailing text":   {items("[{key: a, path: a}] ]"), "is not valid YAML or JSON"},
		"binary tag":      {items("[{key: !!binary YQ==, path: a}]"), "has a YAML tag"},
		"merge of scalar": {items("[{<<: x, key: a, path: a}]"), "must be a mapping"},
		"merged unknown":  {items("[{<<: {mod: 0400}, key: a, path: a}]"), `did you mean "mode"?`},
		"very deep":       {items(strings.Repeat("[", 200_000)), "exceeded max depth"},
	})
}

func TestRefusedSources(t *testing.T) {
	checkRefusals(t, fault.Invalid, map[string]refusal{
		"no kind":        {sources("- {}"), "needs one of secret, configMap, downwardAPI, nodePublishSecret, volume"},
		"two kinds":      {sources("- {secret: {name: a}, configMap: {name: b}}"), "cannot be used together with secret"},
		"misspelt kind":  {sources("- configmap: {name: a}"), `did you mean "configMap"?`},
		"token":          {sources("- serviceAccountToken: {path: t}"), "sources[0].serviceAccountToken (line 1): is a source that only kubelet provides"},
		"trust bundle":   {sources("- clusterTrustBundle: {path: t}"), "only kubelet"},
		"certificate":    {sources("- podCertificate: {keyPath: t}"), "only kubelet"},
		"misspelt items": {sources("- secret: {name: s, item: [{key: a, path: a}]}"), `unknown field "item" (did you mean "items"?)`},
		"secretName":     {sources("- secret: {secretName: s}"), `unknown field "secretName"; use name, nameFrom`},
		"no name":        {sources("- secret: {}"), "needs one of name or nameFrom"},
		"two names":      {sources("- secret: {name: a, nameFrom: secretName1}"), "cannot be used together with name"},
		"nameFrom unset": {sources("- secret: {nameFrom: secretName1}"), "the attribute secretName1 is not set"},
		"nameFrom kind": {
			attributes{"sources": "- secret: {nameFrom: configMapName1}", "configMapName1": "c"}, "use one of the attributes secretName1 to secretName9",
		},
		"nameFrom value": {
			attributes{"sources": "[{secret: {nameFrom: secretName1}}, {secret: {nameFrom: secretName1}}]", "secretName1": "_"},
			`secretName1: "_" gives no valid object name`,
		},
		"namespace":       {sources("- secret: {name: s, namespace: a.b}"), "is no valid namespace"},
		"empty namespace": {sources(`- secret: {name: s, namespace: ""}`), "is empty"},
		"delivered, name": {sources("- nodePublishSecret: {name: s}"), `unknown field "name"`},
		"override twice":  {sources("- {secret: {name: s, override: true}, override: false}"), "is given twice"},
		"no key":          {items("[{path: a}]"), `needs the field "key"`},
		"no path":         {items("[{key: a}]"), `needs the field "path"`},
		"empty key":       {items(`[{key: "", path: a}]`), "items[0].key (line 1): is empty"},
		"slash in key": {
			sources("- secret: {name: a}\n- secret: {name: b}\n- secret:\n    name: c\n    items:\n    - path: p\n      key: testing/secret"),
			`sources[2].secret.items[0].key (line 7): key "testing/secret" holds a "/"`,
		},
		"space in key":    {items("[{key: a b, path: a}]"), "gives no valid key"},
		"absolute":        {items("[{key: a, path: /etc/a}]"), "is absolute"},
		"parent":          {items("[{key: a, path: ../a}]"), `has a ".." element`},
		"inner parent":    {items("[{key: a, path: a/../b}]"), `has a ".." element`},
		"reserved":        {items("[{key: a, path: ..data/a}]"), `starts with ".."`},
		"hidden reserved": {items("[{key: a, path: ./..data}]"), `starts with ".."`},
		"root":            {items("[{key: a, path: ./}]"), "is the volume itself"},
		"NUL":             {items(`[{key: a, path: "a\0b"}]`), "NUL"},
		"directory":       {sources("- secret: {name: s, directory: ..}"), "sources[0].secret.directory (line 1)"},

		"no pod items":   {sources("- downwardAPI: {}"), `needs the field "items"`},
		"no reference":   {podItem(""), "needs one of fieldRef or resourceFieldRef"},
		"status":         {podItem("fieldRef: {fieldPath: status.podIP}"), "is not known when volumes are mounted"},
		"misspelt field": {podItem("fieldRef: {fieldPath: metadata.label}"), `did you mean "metadata.labels"?`},
		"subscript":      {podItem(`fieldRef: {fieldPath: "metadata.name['a']"}`), "has no keys"},
		"bare subscript": {podItem(`fieldRef: {fieldPath: "metadata.labels[a]"}`), "write metadata.labels['name']"},
		"apiVersion":     {podItem("fieldRef: {apiVersion: apps/v1, fieldPath: metadata.name}"), "use v1"},
		"no container":   {podItem("resourceFieldRef: {resource: limits.cpu}"), `needs the field "containerName"`},
		"resource":       {podItem("resourceFieldRef: {containerName: c, resource: limit.cpu}"), `did you mean "limits.cpu"?`},
		"cpu divisor":    {podItem("resourceFieldRef: {containerName: c, resource: limits.cpu, divisor: 1Mi}"), "use 1 or 1m"},
		"memory divisor": {podItem("resourceFieldRef: {containerName: c, resource: limits.memory, divisor: 1m}"), "is no divisor for memory"},
	})
}

func TestRefusedComposedFiles(t *testing.T) {
	const env = "env: [{name: A, value: x}]"
	checkRefusals(t, fault.Invalid, map[string]refusal{
		"no content":      {file(env), "needs one of template, templateFrom or format"},
		"two contents":    {file("template: x, format: json, " + env), "cannot be used together with template"},
		"empty template":  {file(`template: ""`), "is empty"},
		"bad template":    {file(`template: "${A"`), "sources[0].file.template (line 1): inside the template: line 1, column 1"},
		"misspelt":        {file("templat: x"), `did you mean "template"?`},
		"eaten":           {file(`template: "password=", ` + env), `sources[0].file.env[0] (line 1): the template never uses "A"`},
		"eaten, envFrom":  {file(`template: "password=", envFrom: [{secretRef: {name: s}}]`), "has no placeholder for envFrom"},
		"other delimiter": {file(`template: "${A}", delimiters: ["<%", "%>"], ` + env), `never uses "A"`},
		"one delimiter":   {file(`template: x, delimiters: ["<%"]`), `such as ["<%", "%>"]`},
		"empty delimiter": {file(`template: x, delimiters: ["", "}"]`), "is empty"},
		"syntax":          {file("template: x, syntax: ini"), "use text, yaml, json, toml or properties"},
		"format":          {file("format: env, " + env), "use dotenv, json, yaml or properties"},
		"format, syntax":  {file("format: json, syntax: json, " + env), "applies to a template"},
		"format alone":    {file("format: json"), "has no variables"},
		"templateFrom":    {file("templateFrom: {configMapKeyRef: {name: c}}"), `needs the field "key"`},
		"no value":        {file("format: json, env: [{name: A}]"), "needs one of value or valueFrom"},
		"null value":      {file("format: json, env: [{name: A, value: }]"), "has no value"},
		"variable name":   {file("format: json, env: [{name: a b, value: x}]"), "is no valid variable name"},
		"prefix":          {file("format: json, envFrom: [{prefix: a/, secretRef: {name: s}}]"), "is no valid variable name"},
		"empty envFrom":   {file("format: json, envFrom: [{prefix: a}]"), "needs one of secretRef, configMapRef, serviceRef or nodePublishSecret"},
		"envFrom items":   {file("format: json, envFrom: [{secretRef: {name: s, items: [a]}}]"), "unknown field"},
	})
}

func TestLimits(t *testing.T) {
	bomb := []string{"- &a0 [x, x]"}
	for i := range 12 {
		bomb = append(bomb, fmt.Sprintf("- &a%d [%s]", i+1, strings.Repeat(fmt.Sprintf("*a%d, ", i), 9)))
	}
	path := func(p string) attributes { return items("[{key: a, path: " + p + "}]") }
	padded := func(size int) attributes {
		const text = "[{secret: {name: s}}] #"
		return sources(text + strings.Repeat("x", size-len("sources")-len(text)))
	}
	checkRefusals(t, fault.Limit, map[string]refusal{
		"attributes":     {padded(spec.MaxAttributeBytes + 1), "limit of 256 KiB"},
		"objects":        {sources(repeat(65, "- secret: {name: s%d}\n")), "sources[64].secret (line 65): the volume is over the limit of 64 objects"},
		"objects in env": {file("format: json, envFrom: [" + repeat(65, "{secretRef: {name: s%d}},") + "]"), "64 objects"},
		"depth":          {path(strings.Repeat("d/", 32) + "f"), "depth of 33, over the limit of 32"},
		"joined depth":   {sources("- secret: {name: s, directory: " + strings.Repeat("d/", 32) + ", items: [{key: a, path: a}]}"), "depth of 33"},
		"name":           {path(strings.Repeat("n", 256)), "limit of 255"},
		"path":           {path(strings.Repeat(strings.Repeat("n", 255)+"/", 15)), "limit of 3584"},
		"alias bomb":     {sources(strings.Join(bomb, "\n")), "aliases expand past the limit"},
		"wide aliases":   {sources("- &a " + strings.Repeat("x", 100_000) + strings.Repeat("\n- *a", 1000)), "aliases expand past the limit"},
		"alias cycle":    {sources("&a [*a]"), "an alias holds itself"},
		"merge cycle":    {sources("- &a {<<: *a}"), "an alias holds itself"},
		"nesting":        {sources(strings.Repeat("[", 5000) + strings.Repeat("]", 5000)), "nests deeper than the limit"},
	})

	full := padded(spec.MaxAttributeBytes)
	full["csi.storage.k8s.io/serviceAccount.tokens"] = strings.Repeat("t", 4096)
	mustParse(t, full)
	mustParse(t, sources(strings.Repeat(repeat(64, "- secret: {name: s%d}\n"), 2)))
	mustParse(t, path(strings.Repeat("d/", 31)+strings.Repeat("n", 255)))
}

func TestAllFaultsHaveTheirPlace(t *testing.T) {
	_, err := spec.Parse(attributes{
		"defaultMode": "644",
		"lyout":       "plain",
		"sources":     "# settings\n- secret: {nme: a}\n\n- configMap:\n    name: b\n    items:\n      - {key: a/b, path: /c}\n",
	})
	var places []spec.Place
	for _, e := range spec.Split(err) {
		places = append(places, e.Place)
	}
	assert.ElementsMatch(t, []spec.Place{
		{Attribute: "defaultMode"},
		{Attribute: "lyout"},
		{Attribute: "sources", Field: "[0].secret", Line: 2},
		{Attribute: "sources", Field: "[1].configMap.items[0].key", Line: 7},
		{Attribute: "sources", Field: "[1].configMap.items[0].path", Line: 7},
	}, places)
	assert.Empty(t, spec.Split(nil))
}

func TestFaultsAreCapped(t *testing.T) {
	_, err := spec.Parse(items(repeat(1000, "- {key: a, pth: p%d}\n") + "- {key: a, path: " + strings.Repeat("n", 256) + "}"))
	assert.Len(t, spec.Split(err), 22)
	assert.ErrorContains(t, err, "and 980 more faults")
	assert.True(t, fault.Has(err, fault.Limit), "a further reason is kept past the cap")
}

func TestErrorsQuoteNoLiteral(t *testing.T) {
	for _, fields := range []string{
		"format: json, env: [{name: A, value: abc,hunter2}]",
		"format: json, env: [{name: A, value: *hunter2}]",
		"format: json, env: [{name: A, value: !hunter2 x}]",
		"format: json, env: [{name: A, value: {hunter2}}]",
		"format: json, env: [{name: A=hunter2}]",
		"format: json, env: [{A: hunter2}]",
		"format: json, env: [A=hunter2]",
		"format: json, env: [{name: A, valueFrom: hunter2}]",
		"template: x, hunter2: y",
		`template: "hunter2 ${hunter2"`,
		`template: "hunter2 ${hunter2 !}"`,
		`template: "{hunter2 ${A}", syntax: json`,
		`template: "a: hunter2: ${A}", syntax: yaml`,
		"template: hunter2, env: [{name: A, value: hunter2}]",
	} {
		_, err := spec.Parse(file(fields))
		require.Error(t, err, fields)
		assert.NotContains(t, err.Error(), "hunter2", fields)
	}
}

func TestOptions(t *testing.T) {
	s := mustParse(t, attributes{"configMapName": "c", "csi.storage.k8s.io/future": ""})
	assert.Zero(t, s.Defaults)
	assert.EqualValues(t, 0o755, s.DirMode)
	assert.False(t, s.Plain || s.Frozen || s.ClearOnLoss || len(s.PodValues) > 0 || s.UsesNodePublishSecret)
	assert.Equal(t, []*spec.Object{{Place: spec.Place{Attribute: "configMapName"}, Kind: spec.ConfigMap, Name: "c"}}, s.Objects)

	s = mustParse(t, attributes{
		"secretName": "\ufeffs\r\n", "optional": "True", "layout": "plain\n", "refresh": "false",
		"defaultUser": "0", "defaultGroup": " 999 ", "defaultMode": "0", "dirMode": "0700",
	})
	assert.Equal(t, spec.Perm{Mode: new(uint32(0)), User: new(0), Group: new(999)}, s.Defaults)
	assert.EqualValues(t, 0o700, s.DirMode)
	assert.True(t, s.Plain && s.Frozen && s.Objects[0].Optional)
	assert.EqualValues(t, "s", s.Objects[0].Name)

	assert.True(t, mustParse(t, option("onSourceLoss", "clear")).ClearOnLoss)
}

func TestModeSpellings(t *testing.T) {
	for text, want := range map[string]uint32{"0400": 0o400, `"0400"`: 0o400, "0o400": 0o400, "256": 0o400, "420": 0o644, "511": 0o777, "0620": 400} {
		s := mustParse(t, items("[{key: a, path: a, mode: "+text+"}]"))
		assert.Equal(t, want, *s.Sources[0].Items[0].Perm.Mode, text)
	}
}

func TestScalarsKeepTheirSpelling(t *testing.T) {
	for _, text := range []string{"0123", "no", "1.10", "1e3", "0x1F", "2024-01-01", "true", ".inf", "1_000"} {
		item := mustParse(t, items(fmt.Sprintf("[{key: %s, path: %[1]s}]", text))).Sources[0].Items[0]
		assert.Equal(t, text, item.Path)
		assert.EqualValues(t, text, item.Value.Key.Name)
	}
}

func TestJSONEscapes(t *testing.T) {
	for spelt, want := range map[string]string{
		`a\/b`: "a/b", `a\\/b`: `a\/b`, `\ud83d\ude00`: "😀", `\"\u00e9\t`: "\"é\t", "a\u0085b\x7f": "a\u0085b\x7f",
	} {
		s := mustParse(t, items("[\n\t{\"key\": \"k\",\n\t\"path\": \""+spelt+"\"}\n]"))
		assert.Equal(t, want, s.Sources[0].Items[0].Path)
		assert.Equal(t, 2, s.Sources[0].Items[0].Place.Line)
	}
}

func TestAnchorsAndMergeKeys(t *testing.T) {
	s := mustParse(t, items(`
- &first {key: &k a, path: a, mode: 0400, user: 1}
- &second {key: *k, path: b, user: 2}
- {<<: *first, path: c}
- {path: d, <<: [*second, *first]}
`))
	got := s.Sources[0].Items
	assert.EqualValues(t, "a", got[1].Value.Key.Name)
	assert.Equal(t, got[0].Perm, got[2].Perm)
	assert.Equal(t, "c", got[2].Path)
	assert.Equal(t, spec.Perm{Mode: new(uint32(0o400)), User: new(2)}, got[3].Perm)
	assert.Equal(t, "d", got[3].Path)
}

func TestReferencesAreListed(t *testing.T) {
	s := mustParse(t, attributes{"secretName1": "certs-$(NODE_NAME)", "configMapName9": "layout", "sources": `
- secret: {name: db-$(POD_ORDINAL), items: [{key: $(POD_NAME).key, path: ./a//b/$(POD_NAME)/}]}
- secret: {nameFrom: secretName1, namespace: shared, directory: x/tls/}
- nodePublishSecret: {}
- file:
    path: f
    templateFrom: {configMapKeyRef: {nameFrom: configMapName9, key: t}}
    env: [{name: A, valueFrom: {secretKeyRef: {name: e, key: k}}}]
    envFrom: [{configMapRef: {name: all}}]
`})
	var refs []string
	for _, o := range s.Objects {
		refs = append(refs, spec.Ref{Kind: o.Kind, Namespace: o.Namespace, Name: o.Name.Expand("pod", "node", "7")}.String())
	}
	assert.Equal(t, []string{`Secret "/db-7"`, `Secret "shared/certs-node"`, `Secret "/e"`, `ConfigMap "/all"`, `ConfigMap "/layout"`}, refs)
	assert.True(t, s.Objects[0].Name.Uses(spec.PodOrdinal))
	assert.False(t, s.Objects[0].Name.Uses(spec.NodeName))
	assert.Len(t, s.Expansions, 3)
	assert.True(t, s.UsesNodePublishSecret)
	assert.Equal(t, "a/b/$(POD_NAME)", s.Sources[0].Items[0].Path)
	for at, isDir := range map[string]bool{"a": true, "a/b": true, "x": true, "x/tls": true, "a/b/$(POD_NAME)": false, "x/t": false} {
		assert.Equal(t, isDir, s.Paths.IsDir(at), at)
	}
}

func BenchmarkParse(b *testing.B) {
	run := func(name string, a attributes) {
		b.Run(name, func(b *testing.B) {
			b.ReportAllocs()
			for b.Loop() {
				if _, err := spec.Parse(a); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
	run("shorthand", attributes{"secretName": "s"})
	for _, n := range []int{4, 500, 5000} {
		run(fmt.Sprint("items=", n), items(repeat(n, "- {key: key%d, path: dir/%[1]d}\n")))
	}
}
