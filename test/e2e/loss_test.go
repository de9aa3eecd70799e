//go:build e2e

package e2e

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestBrokenUpdateKeepsTheLastGoodFiles(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		sources string
		// broken is the Secret that cannot be published; nil deletes it.
		broken data
		cause  string
	}{
		"renamed key":        {"- secret: {name: db, items: [{key: password, path: password}]}", data{"passwd": marked("x")}, `"password"`},
		"deleted Secret":     {"- secret: {name: db}", nil, "/db"},
		"collision":          {"- secret: {name: db}", data{"password": marked("x"), "host": "other"}, `"host"`},
		"undefined variable": {"- file: {path: password, template: '${password}', envFrom: [secretRef: {name: db}]}", data{"passwd": marked("x")}, "password"},
	} {
		t.Run(name, func(t *testing.T) {
			s := parallel(t)
			s.secret("db", data{"password": marked("1")})
			s.configMap("settings", data{"host": "old"})
			s.grant("db", "settings")
			p := s.start("app", volume("v", data{"sources": c.sources + "\n- configMap: {name: settings}"}), volume("witness", data{"configMapName": "settings"}))

			if c.broken == nil {
				s.kubectl("delete", "secret", "db")
			} else {
				s.secret("db", c.broken)
			}
			p.event("VolumeStale", c.cause)
			s.configMap("settings", data{"host": "new"})
			p.waitFile("/witness/host", "new")
			assert.Equal(t, data{"password": marked("1"), "host": "old"}, p.files("/v"), "the whole volume stays as it was")

			s.secret("db", data{"password": marked("2")})
			p.waitFiles("/v", data{"password": marked("2"), "host": "new"})
			p.event("VolumeRecovered")
		})
	}
}

func TestOnSourceLossClear(t *testing.T) {
	s := parallel(t)
	s.secret("db", data{"password": marked("1")})
	s.grant("db")
	p := s.start("app", volume("creds", data{"secretName": "db", "onSourceLoss": "clear"}), mount("creds", "password", "/etc/password"))
	waitCleared := func() {
		p.waitFile("/etc/password", "")
		p.waitOutput("", "sh", "-c", "find /creds -type f -size +0")
	}

	s.kubectl("delete", "secret", "db")
	waitCleared()
	p.event("VolumeCleared", "/db")

	s.secret("db", data{"password": marked("2")})
	p.waitFiles("/creds", data{"password": marked("2")})
	p.waitFile("/etc/password", marked("2"))

	// Nothing changes after this, so only the periodic check can notice it.
	s.revoke()
	waitCleared()
}
