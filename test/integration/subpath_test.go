package integration

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
)

// bind mounts source at target, as the container runtime does, until the test ends.
func bind(t *testing.T, source, target string) {
	t.Helper()
	require.NoError(t, unix.Mount(source, target, "", unix.MS_BIND, ""))
	t.Cleanup(func() { assert.NoError(t, unix.Unmount(target, unix.MNT_DETACH)) })
}

func TestFileAndDirectorySubPathsFollowUpdatesAndRestarts(t *testing.T) {
	t.Parallel()
	for _, layout := range layouts() {
		t.Run(layout, func(t *testing.T) {
			n := newNode(t)
			v := n.running(attributes{"layout": layout, "sources": `
- secret: {name: db, items: [{key: password, path: conf/file, optional: true}]}
- secret: {name: db, directory: dir}`}, withSubPath("conf/file"), withSubPath("dir"))
			c := v.run("app")
			follows := func(data, want files) {
				n.secret("db", data)
				n.eventually(func(t *assert.CollectT) { assert.Equal(t, want, read(t, c.Path("/etc/"))) })
			}

			follows(files{"password": v2 + "longer", "new": v2}, files{"conf/file": v2 + "longer", "dir/password": v2 + "longer", "dir/new": v2})
			follows(password(v3), files{"conf/file": v3, "dir/password": v3})
			n.crashAndRestart()
			follows(files{}, files{"conf/file": ""})
			follows(password(v1), files{"conf/file": v1, "dir/password": v1})
		})
	}
}

func TestNestedMountSurvivesUpdates(t *testing.T) {
	t.Parallel()
	for _, layout := range layouts() {
		t.Run(layout, func(t *testing.T) {
			n := newNode(t)
			outer := n.running(fromDB("layout", layout), withNestedMount("more/inner"))
			inner := n.pod("inner", fromDB()).publish()
			// The container's mounts are its own, and the driver does not see them.
			container := t.TempDir()
			bind(t, outer.dir, container)
			require.NoError(t, unix.Mount("", container, "", unix.MS_SLAVE, ""))
			bind(t, inner.dir, filepath.Join(container, "more/inner"))

			for _, value := range []string{v2, v3} {
				n.secret("db", password(value))
				outer.reaches(password(value))
				inner.reaches(password(value))
				data, err := os.ReadFile(filepath.Join(container, "more/inner/password"))
				require.NoError(t, err)
				require.Equal(t, value, string(data))
				n.crashAndRestart()
			}
		})
	}
}
