//go:build e2e

package e2e

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/keymount/keymount/test/cluster"
)

func TestNamedUserGetsExactModes(t *testing.T) {
	s := parallel(t)
	s.secret("db", data{"password": marked("1")})
	s.grant("db")
	p := s.start("app", nonRoot,
		volume("exact", data{"sources": "- secret: {name: db, directory: db}", "defaultUser": "1000", "defaultMode": "0400", "dirMode": "0500"}),
		volume("widened", data{"secretName": "db", "defaultMode": "0400"}))

	s.secret("db", data{"password": marked("2")})
	p.waitFile("/exact/db/password", marked("2"))
	p.waitFile("/widened/password", marked("2"))
	exact := p.tree("visible", "/exact")
	assert.Equal(t, "0400 1000:1000", exact["db/password"].Perm)
	assert.Equal(t, "0500 1000:1000", exact["db"].Perm)
	assert.Equal(t, "0440 0:1000", p.tree("visible", "/widened")["password"].Perm)
}

func TestOpenSSHAcceptsItsKeyUnderFSGroup(t *testing.T) {
	s := parallel(t)
	newKey := func() (public string) {
		file := filepath.Join(t.TempDir(), "key")
		_, err := cluster.Run(t.Context(), "", "ssh-keygen", "-t", "ed25519", "-N", "", "-f", file)
		require.NoError(t, err)
		private, err := os.ReadFile(file)
		require.NoError(t, err)
		s.secret("ssh", data{"key": string(private)})
		public, err = cluster.Run(t.Context(), "", "ssh-keygen", "-y", "-f", file)
		require.NoError(t, err)
		return public
	}
	first := newKey()
	s.grant("ssh")
	p := s.start("app", nonRoot, volume("ssh", data{"secretName": "ssh", "defaultUser": "1000", "items": `
- {key: key, path: id, mode: 0600}
- {key: key, path: too-open, mode: 0640}`}))

	assert.Equal(t, first, p.exec("ssh-keygen", "-y", "-f", "/ssh/id"))
	assert.Contains(t, p.exec("sh", "-c", "ssh-keygen -y -f /ssh/too-open 2>&1; true"), "bad permissions", "OpenSSH does check")
	p.waitOutput(newKey(), "ssh-keygen", "-y", "-f", "/ssh/id")
}
