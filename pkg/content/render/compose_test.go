package render_test

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.yaml.in/yaml/v3"

	"github.com/keymount/keymount/pkg/content/render"
	"github.com/keymount/keymount/pkg/content/spec"
	"github.com/keymount/keymount/pkg/fault"
)

func file(fields string) string { return "- file: {path: f, " + fields + "}\n" }

func TestComposedFiles(t *testing.T) {
	checkOutcomes(t, map[string]outcome{
		"inputs are not published": {
			file(`template: "${P}@${host}", env: [{name: P, valueFrom: {secretKeyRef: {name: db, key: password}}}], envFrom: [{configMapRef: {name: config}}]`),
			files{"f": "hunter2@db.local"},
		},
		"literals": {
			file(`template: "${A}|${B}|${C}", env: [{name: A, value: 0123}, {name: B, value: "$(A)${A}"}, {name: C, value: ""}]`),
			files{"f": "0123|$(A)${A}|"},
		},
		"pod": {
			file(`template: "${N} ${M}", env: [{name: N, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}},
				{name: M, valueFrom: {resourceFieldRef: {containerName: app, resource: limits.memory, divisor: 1Mi}}}]`),
			files{"f": "node1 96"},
		},
		"absent is undefined": {
			file(`template: "${A:-none}", env: [{name: A, valueFrom: {secretKeyRef: {name: db, key: gone, optional: true}}}]`), files{"f": "none"},
		},
		"delimiters": {file(`template: "${A} <%A%>", delimiters: ["<%", "%>"], env: [{name: A, value: x}]`), files{"f": "${A} x"}},
		"syntax":     {`- file: {path: f.yaml, syntax: text, template: "a: ${A}", env: [{name: A, value: "b: c"}]}`, files{"f.yaml": "a: b: c"}},
		"templateFrom": {
			file("templateFrom: {configMapKeyRef: {name: config, key: template}}, envFrom: [{configMapRef: {name: config}}]"), files{"f": "db.local:5432"},
		},
		"absent template": {file("templateFrom: {secretKeyRef: {name: gone, key: t, optional: true}}, env: [{name: A, value: x}]"), files{}},
	})
}

func TestTemplatesAndFormatsSeeTheSameVariables(t *testing.T) {
	const variables = `
    envFrom:
      - secretRef: {name: db}
      - configMapRef: {name: config}
      - secretRef: {name: gone, optional: true}
      - {prefix: N_, nodePublishSecret: {}}
    env:
      - {name: host, value: first}
      - {name: host, value: second}
      - {name: password, valueFrom: {secretKeyRef: {name: gone, key: k, optional: true}}}
      - {name: template, value: kept}
      - {name: template, valueFrom: {configMapKeyRef: {name: config, key: gone, optional: true}}}`
	want := map[string]string{"username": "guest", "password": "hunter2", "host": "second", "template": "kept", "N_token": "hunterN"}
	for _, content := range []string{
		"format: json",
		`template: '{"username": "${username}", "password": "${password}", "host": "${host}", "template": "${template}", "N_token": "${N_token}"}'`,
	} {
		rendered := mustRender(t, sources("- file:\n    path: f.json\n    "+content+variables), binding(), inputs())
		var got map[string]string
		require.NoError(t, json.Unmarshal(rendered.Files[0].Data, &got))
		assert.Equal(t, want, got, content)
	}
}

func TestAValueStaysAValueInYAML(t *testing.T) {
	a := sources(`- file: {path: values.yaml, template: "password: ${P}\n", envFrom: [{secretRef: {name: s}}]}`)
	for _, password := range []string{"a: b #c", ">x", `\C`, "0123", "null", "two\nlines", "${P}"} {
		rendered := mustRender(t, a, binding(), render.Inputs{Objects: objects{secret("s"): data("P", password)}})
		var got map[string]any
		require.NoError(t, yaml.Unmarshal(rendered.Files[0].Data, &got))
		assert.Equal(t, map[string]any{"password": password}, got)
	}
}

func TestComposedFailures(t *testing.T) {
	in := inputs()
	in.Objects[secret("t")] = data("undefined", "hunter ${hunter}", "filter", "${A|hunter}", "fixed", "hunter", "a.b", "hunter\xff")
	from := func(key string) string { return "templateFrom: {secretKeyRef: {name: t, key: " + key + "}}" }
	checkFailures(t, in, map[string]failure{
		"undefined":         {file(`template: "${A}"`), fault.Invalid, `sources[0].file (line 1): template of "f": line 1, column 1: variable "A" is not defined`},
		"prefix is needed":  {file(`template: "${token}", envFrom: [{prefix: P, secretRef: {name: a}}]`), fault.Invalid, "is not defined"},
		"key":               {file(`template: "${A}", env: [{name: A, valueFrom: {secretKeyRef: {name: a, key: k}}}]`), fault.Missing, "env[0].valueFrom.secretKeyRef.key"},
		"object":            {file(`template: "${A}", envFrom: [{secretRef: {name: gone}}]`), fault.Missing, `envFrom[0].secretRef (line 1): Secret "ns/gone"`},
		"template":          {file(from("gone")), fault.Missing, `has no key "gone"`},
		"secret, undefined": {file(from("undefined")), fault.Invalid, `template of "f" in key "undefined" of Secret "ns/t": line 1, column 8`},
		"secret, filter":    {file(from("filter")), fault.Invalid, "a filter is unknown"},
		"unused env":        {file(from("fixed") + ", env: [{name: A, value: hunter}]"), fault.Invalid, `never uses "A"`},
		"unused envFrom":    {file(from("fixed") + ", envFrom: [{secretRef: {name: a}}]"), fault.Invalid, "no placeholder for envFrom"},
		"dotenv name":       {file("format: dotenv, envFrom: [{secretRef: {name: t}}]"), fault.Invalid, `sh cannot assign variable "a.b"`},
		"binary":            {file("format: json, envFrom: [{secretRef: {name: t}}]"), fault.Invalid, `variable "a.b"`},
	})
}

func TestOnlyTheKeyOfARequiredObjectIsMissing(t *testing.T) {
	const template, required = `template: "${A}", `, "envFrom: [{secretRef: {name: a}}]"
	const want = `variable "A" is not defined`
	checkFailures(t, inputs(), map[string]failure{
		"required":        {file(template + required), fault.Missing, want},
		"prefixed":        {file(`template: "${P_k}", envFrom: [{prefix: P_, secretRef: {name: a}}]`), fault.Missing, `"P_k" is not defined`},
		"templateFrom":    {file("templateFrom: {configMapKeyRef: {name: config, key: template}}, " + required), fault.Missing, `"host" is not defined`},
		"optional object": {file(template + "envFrom: [{secretRef: {name: a, optional: true}}]"), fault.Invalid, want},
		"optional key":    {file(template + required + ", env: [{name: A, valueFrom: {secretKeyRef: {name: a, key: k, optional: true}}}]"), fault.Invalid, want},
	})
}

func TestAllFaultsOfAComposedFileAreListed(t *testing.T) {
	in := inputs()
	in.Objects[configMap("t")] = data("broken", "${A|nope}")
	reasons := func(fields string) (all []fault.Reason) {
		_, err := plan(t, sources(file(fields)), binding()).Render(in)
		for _, one := range spec.Split(err) {
			all = append(all, fault.ReasonOf(one))
		}
		return all
	}
	assert.Equal(t, []fault.Reason{fault.Invalid, fault.Missing, fault.Missing},
		reasons(`template: "${token|unbase64} ${A} ${B} ${A}", envFrom: [{secretRef: {name: a}}]`))
	assert.Equal(t, []fault.Reason{fault.Missing, fault.Invalid},
		reasons("templateFrom: {configMapKeyRef: {name: t, key: broken}}, envFrom: [{secretRef: {name: gone}}]"))
	assert.Len(t, reasons("template: '"+repeat(1000, "${n%d}")+"'"), 10)
}

func TestComposingIsBounded(t *testing.T) {
	in := render.Inputs{Objects: objects{
		secret("many"):  manyKeys(10_000, 0),
		secret("large"): data("blank", strings.Repeat(" ", 1<<20), "nothing", "${"+strings.Repeat("n", 1<<20)+":-}"),
	}}
	const large = "envFrom: [{secretRef: {name: large}}]"
	thousand := func(fields string) string { return repeat(1000, "- file: {path: f%d, "+fields+"}\n") }
	checkFailures(t, in, map[string]failure{
		"many formats":   {thousand("format: json, envFrom: [{secretRef: {name: many}}]"), fault.Limit, "limit of 200000 look-ups"},
		"many envFrom":   {file("template: '" + repeat(5000, "${n%d:-}") + "', envFrom: [" + repeat(2000, "{prefix: p%d, secretRef: {name: many}},") + "]"), fault.Limit, "look-ups"},
		"many templates": {thousand("templateFrom: {secretKeyRef: {name: large, key: nothing}}"), fault.Limit, "16 MiB of text read by templateFrom"},
		"no output":      {thousand("template: '${blank|trim}', " + large), fault.Limit, "64 MiB of data read and written"},
		"one large file": {file("template: '" + strings.Repeat("${blank}", 17) + "', " + large), fault.Limit, "16 MiB of content"},
		"many outputs":   {thousand("template: '${blank}', " + large), fault.Limit, "16 MiB of content"},
	})

	got := mustRender(t, sources(thousand("template: '${key1}', envFrom: [{secretRef: {name: many}}]")), binding(), in)
	assert.Len(t, got.Files, 1000, "a template pays only for the names that it uses")
}

func TestReserve(t *testing.T) {
	in := render.Inputs{Objects: objects{secret("s"): manyKeys(1, 1<<20)}}
	reserved := 0
	in.Reserve = func(n int) error {
		reserved += n
		return nil
	}
	mustRender(t, sources("- secret: {name: s}"), binding(), in)
	assert.Zero(t, reserved, "values are shared, not copied")

	for _, content := range []string{"format: json", "template: '${key0}'"} {
		a := sources(repeat(2, "- file: {path: f%d, envFrom: [{secretRef: {name: s}}], "+content+"}\n"))
		reserved = 0
		mustRender(t, a, binding(), in)
		assert.InDelta(t, 2<<20, reserved, 4096)

		full, calls, refusing := fault.Errorf(fault.Limit, "the budget is spent"), 0, in
		refusing.Reserve = func(int) error {
			calls++
			return full
		}
		_, err := plan(t, a, binding()).Render(refusing)
		assert.ErrorIs(t, err, full)
		assert.Equal(t, 1, calls)
	}
}
