//go:build e2e

package e2e

import (
	"encoding/base64"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/BurntSushi/toml"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/keymount/keymount/pkg/content/template"
	"github.com/keymount/keymount/test/awkward"
	"github.com/keymount/keymount/test/cluster"
)

// readInJava has java.util.Properties read each file.
func readInJava(t *testing.T, files ...string) (read []data) {
	t.Helper()
	var in strings.Builder
	for _, file := range files {
		in.WriteString(base64.StdEncoding.EncodeToString([]byte(file)) + "\n")
	}
	out, err := cluster.Run(t.Context(), in.String(), "java", "testdata/ReadProperties.java")
	require.NoError(t, err)
	decode := func(field string) string {
		text, err := base64.StdEncoding.DecodeString(field)
		require.NoError(t, err)
		return string(text)
	}
	for line := range strings.Lines(out) {
		fields, settings := strings.Split(line, ","), data{}
		for pair := range slices.Chunk(fields[:len(fields)-1], 2) {
			settings[decode(pair[0])] = decode(pair[1])
		}
		read = append(read, settings)
	}
	require.Len(t, read, len(files))
	return read
}

// readInNode has Node's --env-file read a file, and returns its whole environment.
func readInNode(t *testing.T, file string) (read data) {
	t.Helper()
	path := filepath.Join(t.TempDir(), "env")
	require.NoError(t, os.WriteFile(path, []byte(file), 0o600))
	out, err := cluster.Run(t.Context(), "", admin.Path("bin/node"), "--env-file", path, "--print", "JSON.stringify(process.env)")
	require.NoError(t, err)
	require.NoError(t, json.Unmarshal([]byte(out), &read))
	return read
}

// Java must read the output as it reads the template with a harmless word in
// place of the value, but for that word.
func TestJavaReadsEveryValue(t *testing.T) {
	t.Parallel()
	const word = "zqword"
	type sample struct{ text, value string }
	var samples []sample
	var files []string
	add := func(text, value string) error {
		parsed, err := template.Parse([]byte(text), template.Options{Syntax: template.Properties})
		if err != nil {
			return err
		}
		out, err := parsed.Execute(func(string) ([]byte, bool) { return []byte(value), true }, nil)
		if err == nil {
			// An empty value is as if its placeholder were not there.
			harmless := strings.ReplaceAll(text, "${A}", word[:min(len(value), 1)*len(word)])
			samples, files = append(samples, sample{text, value}), append(files, harmless, string(out))
		}
		return err
	}
	values := awkward.Values(100)
	for _, text := range awkward.PropertiesTemplates() {
		for _, ending := range []string{"\n", "\r\n", "\r"} {
			for _, value := range values {
				if err := add(strings.ReplaceAll(text, "\n", ending), value); err != nil {
					require.True(t, strings.HasPrefix(text, "${A}"), "template %q with %q: %v", text, value, err)
					require.ErrorContains(t, err, "like a comment")
				}
			}
		}
	}
	listed := len(samples)
	random, tokens := rand.New(rand.NewPCG(5, 6)), []string{
		"${A}", "${A}", "${A}", "k", "l", "=", "=", ":", " ", "\t", "\f", "\n", "\n", "\r", "\r\n", `\`, `\\`, "\\\n", "\\\r\n ", `\u006b`, "#", "!",
	}
	for range 30_000 {
		// Many of these are rightly refused.
		if text := awkward.Mix(random, tokens, 2+random.IntN(9)); strings.Contains(text, "${A}") {
			_ = add(text, values[random.IntN(len(values))])
		}
	}
	require.Greater(t, len(samples)-listed, 5_000)

	read := readInJava(t, files...)
	for i, s := range samples {
		want := data{}
		for key, value := range read[2*i] {
			want[strings.ReplaceAll(key, word, s.value)] = strings.ReplaceAll(value, word, s.value)
		}
		require.Equal(t, want, read[2*i+1], "template %q with %q gives %q", s.text, s.value, files[2*i+1])
	}
	t.Logf("Java read %d listed and %d random files", listed, len(samples)-listed)
}

func TestNodeReadsDotenv(t *testing.T) {
	t.Parallel()
	// No spelling of the rest serves sh too. The manual lists them.
	values := slices.DeleteFunc(awkward.Values(500), func(v string) bool {
		return strings.ContainsAny(v, "\x00\r") || strings.Contains(v, "'") && strings.ContainsAny(v, "\"`$\\")
	})
	values = append(values, "it's", `it's a\b`, "it's 5$", "$ it's #1\nand 2")
	vars := map[string][]byte{}
	for i, v := range values {
		vars[fmt.Sprint("V", i)] = []byte(v)
	}
	file, err := template.Encode(template.Dotenv, vars, nil)
	require.NoError(t, err)
	read := readInNode(t, string(file))
	for name, want := range vars {
		assert.Equal(t, string(want), read[name])
	}
	t.Logf("Node read %d values", len(vars))
}

func TestConfigFilesKeepValuesThroughRotation(t *testing.T) {
	s := parallel(t)
	set := func(password string) {
		document, err := json.Marshal(map[string]any{"db": map[string]any{"password": password, "port": 5432}})
		require.NoError(t, err)
		s.secret("db", data{"P": password, "J": string(document)})
	}
	first := marked("first")
	set(first)
	s.grant("db")
	users := volume("users", data{"sources": `[{file: {path: passwd, template: "bob:{PLAIN}${P}\n", envFrom: [{secretRef: {name: db}}]}}]`})
	p := s.start("app", users, volume("conf", data{"sources": `
- file:
    path: a.properties
    template: |
      server.port=8080
      p=${P}
      q=${J|field db.password}
    envFrom: &db [{secretRef: {name: db}}]
- file:
    path: a.toml
    template: |
      p = "${P}"
      q = '${J|field db.password}'
      port = ${J|field db.port}
    envFrom: *db
- file:
    path: env
    format: dotenv
    env: [{name: P, valueFrom: {secretKeyRef: {name: db, key: P}}}]`}))

	var properties []string
	var want []data
	oneLine := first
	for _, value := range []string{`pa\ss\tword-é`, `a2U\c`, "it's", "x\nserver.port=1"} {
		password := marked("next") + value
		set(password)
		p.waitOutput(password, "sh", "-c", `. /conf/env && printf %s "$P"`)
		if !strings.Contains(password, "\n") {
			oneLine = password
			p.waitFile("/users/passwd", "bob:{PLAIN}"+password+"\n")
		}
		files := p.files("/conf")
		properties, want = append(properties, files["a.properties"]), append(want, data{"server.port": "8080", "p": password, "q": password})
		var document map[string]any
		require.NoError(t, toml.Unmarshal([]byte(files["a.toml"]), &document))
		assert.Equal(t, map[string]any{"p": password, "q": password, "port": int64(5432)}, document)
		assert.Equal(t, password, readInNode(t, files["env"])["P"])
	}
	assert.Equal(t, want, readInJava(t, properties...))

	// The last value would add a user. The running pod keeps its file, and a new one waits.
	refusal := []string{`"passwd"`, "line 1, column 12", `variable "P" holds a line break`, "raw allows any"}
	p.event("VolumeStale", refusal...)
	assert.Equal(t, data{"passwd": "bob:{PLAIN}" + oneLine + "\n"}, p.files("/users"))
	s.create("late", users).refused(refusal...)
}
