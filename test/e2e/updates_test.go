//go:build e2e

package e2e

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/keymount/keymount/test/e2e/observe"
)

// The reader is not root and the files are 0440, so a file whose group was set
// after the swap would be a fault too.
func TestReaderSeesOnlyWholeGenerations(t *testing.T) {
	s := parallel(t)
	s.secret("pair", series(0))
	s.grant("pair")
	p := s.start("app", nonRoot, volume("pair", data{"secretName": "pair", "defaultMode": "0440"}))

	seen := during[observe.Reading](p, []string{"loop", "/pair/a", "/pair/..data"}, func() { p.rotate("pair", "pair", 1000) })
	t.Logf("%+v", seen)
	assert.Empty(t, seen.Faults)
	assert.Greater(t, seen.Versions, 10)
	assert.Greater(t, seen.Pairs, 10)
}

func TestChangeThatAltersNoFileWakesNoWatcher(t *testing.T) {
	s := parallel(t)
	s.secret("db", data{"user": "app", "password": marked("1")})
	s.grant("db")
	p := s.start("app", volume("user", data{"secretName": "db", "items": "- {key: user, path: user}"}), volume("witness", data{"secretName": "db"}))

	events := during[[]observe.Event](p, []string{"watch", "/user", "/user/..data", "/user/user"}, func() {
		s.kubectl("label", "secret", "db", "edited=yes")
		p.sync()
		for _, password := range []string{marked("2"), marked("3")} {
			s.secret("db", data{"user": "app", "password": password})
			p.waitFile("/witness/password", password)
		}
	})
	assert.Empty(t, events)
}

func TestOptionalObjectsAndKeysComeAndGo(t *testing.T) {
	s := parallel(t)
	s.secret("tls", data{"key": marked("1")})
	s.grant("tls", "extra")
	p := s.start("app", volume("v", data{"sources": `
- secret: {name: tls, items: [{key: key, path: key}, {key: ca, path: ca, optional: true}]}
- configMap: {name: extra, directory: extra, optional: true}`}))
	assert.Equal(t, data{"key": marked("1")}, p.files("/v"))

	s.secret("tls", data{"key": marked("1"), "ca": "root"})
	s.configMap("extra", data{"flag": "on"})
	p.waitFiles("/v", data{"key": marked("1"), "ca": "root", "extra/flag": "on"})

	s.secret("tls", data{"key": marked("2")})
	s.kubectl("delete", "configmap", "extra")
	p.waitFiles("/v", data{"key": marked("2")})
}

func TestRefreshFalseKeepsTheFirstContents(t *testing.T) {
	s := parallel(t)
	s.secret("db", data{"password": marked("1")})
	s.grant("db")
	frozen := volume("frozen", data{"secretName": "db", "refresh": "false"})
	p := s.start("old", frozen, volume("witness", data{"secretName": "db"}))

	s.secret("db", data{"password": marked("2")})
	p.waitFile("/witness/password", marked("2"))
	p.sync()
	assert.Equal(t, data{"password": marked("2")}, s.start("new", frozen).files("/frozen"))
	assert.Equal(t, data{"password": marked("1")}, p.files("/frozen"))
}

func TestRecreatedImmutableSecretIsFollowed(t *testing.T) {
	s := parallel(t)
	s.secret("db", data{"password": marked("1")})
	s.kubectl("patch", "secret", "db", "--patch", `{"immutable": true}`)
	s.grant("db")
	creds := volume("creds", data{"secretName": "db"})
	p := s.start("old", creds)

	s.kubectl("delete", "secret", "db")
	s.secret("db", data{"password": marked("2")})
	assert.Equal(t, data{"password": marked("2")}, s.start("new", creds).files("/creds"))
	p.waitFile("/creds/password", marked("2"))
}
