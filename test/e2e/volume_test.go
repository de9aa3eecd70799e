//go:build e2e

package e2e

import (
	"maps"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
)

func TestUnselectedKeyIsNowhereInTheVolume(t *testing.T) {
	s := parallel(t)
	s.secret("debug-secret", data{"username": marked("admin"), "password": marked("unselected")})
	s.grant("debug-secret")
	p := s.start("app", volume("creds", data{"secretName": "debug-secret", "items": "- key: username\n  path: testing/secret\n"}))

	assert.Equal(t, data{"testing/secret": marked("admin")}, p.files("/creds"))
	assert.Equal(t, []string{marked("admin")}, slices.Collect(maps.Values(p.tree("physical", "/creds").Files())))

	require.Len(t, p.mounts(), 1)
	assert.Regexp(t, ` tmpfs .*nosuid,nodev,noatime.*size=`, p.mounts()[0])
	assert.Contains(t, p.exec("sh", "-c", "touch /creds/new 2>&1; true"), "Read-only file system")
}

func TestBytesAreExact(t *testing.T) {
	s := parallel(t)
	keys := data{"newline": marked("x\n"), "crlf": "a\r\nb\r\n", "empty": "", "binary": "\xff\x00\xfe", ".hidden": " padded "}
	s.secret("odd", keys)
	s.grant("odd")
	assert.Equal(t, keys, s.start("app", volume("odd", data{"secretName": "odd"})).files("/odd"))
}

func TestPlainLayoutHasOnlyRegularFiles(t *testing.T) {
	s := parallel(t)
	s.secret("db", data{"user": "app", "password": marked("1")})
	s.grant("db")
	p := s.start("app", volume("creds", data{"layout": "plain", "sources": "- secret: {name: db, directory: db}"}))

	s.secret("db", data{"password": marked("2"), "port": "5432"})
	want := data{"db/password": marked("2"), "db/port": "5432"}
	p.waitFiles("/creds", want)
	p.waitOutput("/creds\n/creds/db\n/creds/db/password\n/creds/db/port\n", "sh", "-c", "find /creds | sort")
	assert.Equal(t, want, p.tree("physical", "/creds").Files())
}

func TestRefusalsReachDescribePod(t *testing.T) {
	s := parallel(t)
	s.secret("db", data{"token": marked("db")})
	s.secret("api", data{"token": marked("api")})
	s.grant("db", "api", "absent")
	sources := func(list string) []option { return []option{volume("v", data{"sources": list})} }
	shorthand := func(name, value string) []option { return []option{volume("v", data{"secretName": "db", name: value})} }
	writable := func(p *corev1.Pod) { p.Spec.Volumes[0].CSI.ReadOnly = nil }

	cases := map[string]struct {
		options []option
		want    []string
	}{
		"singular":    {shorthand("item", "- {key: token, path: t}"), []string{`"item"`, `"items"`}},
		"capital":     {shorthand("Items", "- {key: token, path: t}"), []string{`"Items"`, `"items"`}},
		"empty-list":  {shorthand("items", "[]"), []string{"items", "empty"}},
		"blank":       {shorthand("items", ""), []string{"items", "empty"}},
		"decimal":     {shorthand("defaultMode", "400"), []string{"defaultMode", "0400", "0620"}},
		"escape":      {shorthand("items", "- {key: token, path: a/../../t}"), []string{"items[0]", "path", ".."}},
		"no-key":      {shorthand("items", "- {key: tokn, path: t}"), []string{`"tokn"`, "/db"}},
		"no-object":   {shorthand("secretName", "absent"), []string{"/absent", "optional"}},
		"writable":    {append(shorthand("optional", "false"), writable), []string{"readOnly: true"}},
		"no-sub-path": {append(shorthand("optional", "false"), mount("v", "tokn", "/etc/token")), []string{"subPath", `"tokn"`}},
		"field":       {sources("- secret: {name: db}\n- secret: {name: api, itmes: []}"), []string{"sources[1]", `"itmes"`, `"items"`}},
		"same-path":   {sources("- secret: {name: db}\n- secret: {name: api}"), []string{"sources[0]", "sources[1]", `"token"`}},
		"below-file":  {sources("- secret: {name: db}\n- secret: {name: api, directory: token}"), []string{"sources[0]", "sources[1]", `"token/token"`}},
		"other-kind":  {sources("- serviceAccountToken: {path: t}"), []string{"sources[0]", "serviceAccountToken"}},
		"no-ordinal":  {sources("- secret: {name: db-$(POD_ORDINAL)}"), []string{"POD_ORDINAL", "pod-index"}},
		"undefined":   {sources("- file: {path: f, template: '${PASSWORD}', envFrom: [secretRef: {name: db}]}"), []string{"sources[0]", "PASSWORD"}},
	}
	pods := map[string]*pod{}
	for name, c := range cases {
		pods[name] = s.create(name, c.options...)
	}
	for name, c := range cases {
		message := pods[name].refused()
		t.Logf("%s: %s", name, message)
		for _, fragment := range c.want {
			assert.Contains(t, message, fragment, name)
		}
	}
	assert.Contains(t, s.kubectl("describe", "pod", "singular"), pods["singular"].refused())
}
