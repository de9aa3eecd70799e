package cli_test

import (
	"io/fs"
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/keymount/keymount/pkg/content/template"
	"github.com/keymount/keymount/pkg/status"
)

const docs = "../../docs/"

// submatches returns the groups of each match, of which there must be one.
func submatches(t *testing.T, pattern, text string) [][]string {
	t.Helper()
	matches := regexp.MustCompile(pattern).FindAllStringSubmatch(text, -1)
	require.NotEmpty(t, matches, pattern)
	return matches
}

// blocks returns a page's examples in one language.
func blocks(t *testing.T, page, language string) (texts []string) {
	t.Helper()
	for _, match := range submatches(t, "(?s)```"+language+"\n(.*?)```", read(t, docs+page)) {
		texts = append(texts, match[1])
	}
	return texts
}

func TestManualSessions(t *testing.T) {
	sessions := append(blocks(t, "cli.md", "console"), blocks(t, "migration.md", "console")...)
	t.Chdir("../..")
	for _, session := range sessions {
		line, want, _ := strings.Cut(strings.TrimPrefix(session, "$ keymount "), "\n")
		line, _, redirected := strings.Cut(line, ">")
		r := run(t, "", line)
		if redirected {
			r.stdout = ""
		}
		assert.Equal(t, want, r.stdout+r.stderr, line)
	}
}

func TestManualStatus(t *testing.T) {
	cluster := serve(t, node{name: "node1", podName: "web-0", state: status.Fresh, version: "812"},
		node{name: "node2", podName: "web-1", state: status.Stale, version: "790"})
	line, want, _ := strings.Cut(strings.TrimPrefix(blocks(t, "cli.md", "text")[0], "$ keymount "), "\n")
	assert.Equal(t, want, run(t, "", line+cluster).stdout)
}

func TestManualScripts(t *testing.T) {
	const migrated = examples + "migration/after.yaml"
	cluster := serve(t, node{name: "a", state: status.Fresh, version: "10"})
	scripts := append(blocks(t, "cli.md", "sh"), blocks(t, "migration.md", "sh")...)
	for _, command := range submatches(t, `keymount ([^|\n]+)`, strings.Join(scripts, "")) {
		line := command[1]
		if strings.HasPrefix(line, "wait ") {
			line += cluster
		}
		input := migrated
		if strings.HasPrefix(line, "rbac ") {
			input = examples + "per-replica.yaml"
		}
		r := run(t, read(t, input), strings.ReplaceAll(line, "app.yaml", input))
		assert.Zero(t, r.code, "%s\n%s", line, r.stderr)
		assert.NotEmpty(t, r.stdout, line)
	}
}

// withVolume is the objects that the manual names, and a StatefulSet with the volume.
func withVolume(t *testing.T, volume string) string {
	t.Helper()
	return read(t, "testdata/manual.yaml") + "      - " + strings.ReplaceAll(volume, "\n", "\n        ")
}

func withAttributes(t *testing.T, attributes string) string {
	t.Helper()
	const head = "name: v\ncsi:\n  driver: csi.keymount.dev\n  readOnly: true\n  volumeAttributes:"
	return withVolume(t, head+strings.ReplaceAll("\n"+attributes, "\n", "\n    "))
}

func rendered(t *testing.T, manifests string) map[string]string {
	t.Helper()
	dir := t.TempDir()
	r := execute(t, manifests, "keymount", "render", "-f", "-", "-o", dir)
	require.Zero(t, r.code, r.stderr)
	files := map[string]string{}
	require.NoError(t, fs.WalkDir(os.DirFS(dir), ".", func(name string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() {
			files[name] = read(t, dir+"/"+name)
		}
		return err
	}))
	return files
}

func TestManualVolumes(t *testing.T) {
	var got []map[string]string
	for _, volume := range blocks(t, "reference.md", "yaml") {
		got = append(got, rendered(t, withVolume(t, volume)))
	}
	for _, attributes := range blocks(t, "composed-files.md", "yaml") {
		got = append(got, rendered(t, withAttributes(t, attributes)))
	}
	assert.Equal(t, []map[string]string{
		{"testing/secret": "admin"},
		{
			"db/password": "zero", "tls/tls.crt": "cert", "level": "debug", "token": "t", "app.env": "KEY='k'\n",
			"pod/labels": "apps.kubernetes.io/pod-index=\"0\"\nstatefulset.kubernetes.io/pod-name=\"s-0\"",
		},
		{"values.yaml": "db:\n  password: \"a: b\"\n  port: 5432\n  url: \"postgres://app:a%3A%20b@db.shop/app\"\n"},
	}, got)

	misspelt := withAttributes(t, `sources: "- secret:\n    name: db\n    item: []"`)
	assert.Contains(t, run(t, misspelt, "render -f -").stderr, blocks(t, "reference.md", "text")[0])
}

func TestManualTemplateTable(t *testing.T) {
	page := strings.ReplaceAll(read(t, docs+"composed-files.md"), `\|`, "|")
	for _, row := range submatches(t, "(?m)^\\| `(\\w+)` \\| `(.*\\$\\{V.*)` \\| `(.*)` \\| `(.*)` \\|$", page) {
		parsed, err := template.Parse([]byte(row[2]), template.Options{Syntax: template.Syntax(row[1])})
		require.NoError(t, err)
		got, err := parsed.Execute(func(string) ([]byte, bool) { return []byte(row[3]), true }, nil)
		require.NoError(t, err)
		assert.Equal(t, row[4], string(got))
	}
}
