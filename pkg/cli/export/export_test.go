package export_test

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/keymount/keymount/pkg/cli/export"
	"github.com/keymount/keymount/pkg/content/tree"
)

func files() []tree.File {
	return []tree.File{
		{Path: "a", Data: []byte("one"), Perm: tree.Perm{Mode: 0o666}},
		{Path: "db/password", Data: []byte("two"), Perm: tree.Perm{Mode: 0o400}},
	}
}

func TestWritesExactModesAndKeepsOtherFiles(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "new")
	require.NoError(t, export.Write(dir, files()))
	require.NoError(t, os.WriteFile(filepath.Join(dir, "mine"), nil, 0o600))
	require.NoError(t, export.Write(dir, files()), "a second run")

	assert.FileExists(t, filepath.Join(dir, "mine"))
	for name, mode := range map[string]os.FileMode{".": 0o700, "a": 0o666, "db/password": 0o400} {
		info, err := os.Stat(filepath.Join(dir, name))
		require.NoError(t, err)
		assert.Equal(t, mode, info.Mode().Perm(), name)
	}
	data, err := os.ReadFile(filepath.Join(dir, "db/password"))
	require.NoError(t, err)
	assert.Equal(t, "two", string(data))
}

func TestWritesNothingIfSomethingIsInTheWay(t *testing.T) {
	for name, block := range map[string]func(db, outside string) error{
		"other bytes":          func(db, _ string) error { return os.WriteFile(db+"/password", []byte("TWO"), 0o600) },
		"a directory":          func(db, _ string) error { return os.Mkdir(db+"/password", 0o700) },
		"a link to a new file": func(db, outside string) error { return os.Symlink(outside+"/password", db+"/password") },
		"a file as parent":     func(db, _ string) error { _ = os.Remove(db); return os.WriteFile(db, nil, 0o600) },
		"a link as parent":     func(db, outside string) error { _ = os.Remove(db); return os.Symlink(outside, db) },
	} {
		t.Run(name, func(t *testing.T) {
			dir, outside := t.TempDir(), t.TempDir()
			require.NoError(t, os.Mkdir(dir+"/db", 0o700))
			require.NoError(t, block(dir+"/db", outside))
			require.ErrorContains(t, export.Write(dir, files()), `"db/password"`)
			assert.NoFileExists(t, dir+"/a")
			assert.NoFileExists(t, outside+"/password")
		})
	}
}
