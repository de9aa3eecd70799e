package integration

import (
	"os"
	"path/filepath"
	"testing"
	"time"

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
			container := t.TempDir()
			require.NoError(t, os.WriteFile(filepath.Join(container, "file"), nil, 0o600))
			require.NoError(t, os.Mkdir(filepath.Join(container, "dir"), 0o700))
			bind(t, v.path("conf/file"), filepath.Join(container, "file"))
			bind(t, v.path("dir"), filepath.Join(container, "dir"))
			follows := func(data, want files) {
				n.secret("db", data)
				n.eventually(func(c *assert.CollectT) { assert.Equal(c, want, read(c, container)) })
			}

			follows(files{"password": v2 + "longer", "new": v2}, files{"file": v2 + "longer", "dir/password": v2 + "longer", "dir/new": v2})
			follows(password(v3), files{"file": v3, "dir/password": v3})
			n.crashAndRestart()
			follows(files{}, files{"file": ""})
			follows(password(v1), files{"file": v1, "dir/password": v1})
		})
	}
}

func TestSubPathFileHeldOpenIsRewrittenAnywayAndDelaysNoOtherVolume(t *testing.T) {
	n := newNode(t)
	held, other := n.running(fromDB(), withSubPath("password")), n.pod("other", fromDB(), withSubPath("password")).publish()
	file, err := os.Open(held.path("password"))
	require.NoError(t, err)
	defer file.Close()

	began := time.Now()
	version := n.secret("db", password(v2))
	other.catchesUp(password(v2), "the update, beside a held file", began)
	held.awaitVersion(version)
	require.GreaterOrEqual(t, time.Since(began), 2*time.Second, "the reader got no time to close the file")
	data := make([]byte, 100)
	size, err := file.Read(data)
	require.NoError(t, err)
	require.Equal(t, v2, string(data[:size]))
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
