package integration

import (
	"crypto/sha256"
	"fmt"
	"hash/crc32"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
)

// These fixtures are what format version 1 leaves on a node. Every later driver
// is started on top of them in an upgrade, so they must never be edited.

const formatOneRecord = `{"id":"$ID","target":"$TARGET","name":"creds",` +
	`"attributes":{"layout":"$LAYOUT","sources":"[{secret: {name: db-$(POD_ORDINAL)}}, {nodePublishSecret: {directory: sent}}]"},` +
	`"namespace":"default","pod":"db-0","podUID":"$UID","serviceAccount":"default",` +
	`"ordinal":"0","fsGroup":0,"subPaths":["pinned"],"mountPoints":[{"path":"nested","dir":true}],` +
	`"token":"$TOKEN","tokenReceived":"2027-01-02T15:04:05.123456789Z","secretName":"delivered","secret":{"key":"dGhyZWU="}}`

// Each line is a directory (mode 2755), a file (mode 0644) or a link.
const (
	formatOneAtomic = `..2027_01_02_15_04_05.123456789/
..2027_01_02_15_04_05.123456789/password = one
..2027_01_02_15_04_05.123456789/sent/
..2027_01_02_15_04_05.123456789/sent/key = three
..2027_01_02_15_04_05.123456789/pinned -> ../..live/pinned
..2027_01_02_15_04_05.123456789/nested -> ../..live/nested
..live/
..live/pinned = two
..live/nested/
..data -> ..2027_01_02_15_04_05.123456789
password -> ..data/password
sent -> ..data/sent
pinned -> ..data/pinned
nested -> ..data/nested`

	formatOnePlain = `password = one
sent/
sent/key = three
pinned = two
nested/`
)

func mountFixture(t *testing.T, dir, mode string) {
	t.Helper()
	require.NoError(t, os.MkdirAll(dir, 0o750))
	require.NoError(t, unix.Mount("csi.keymount.dev", dir, "tmpfs", unix.MS_NOSUID|unix.MS_NODEV|unix.MS_NOEXEC|unix.MS_NOATIME, "size=64k,mode="+mode))
}

func writeFixture(t *testing.T, dir, listing string) {
	t.Helper()
	for line := range strings.SplitSeq(listing, "\n") {
		path := filepath.Join(dir, strings.Fields(line)[0])
		if _, target, ok := strings.Cut(line, " -> "); ok {
			require.NoError(t, os.Symlink(target, path))
		} else if _, data, ok := strings.Cut(line, " = "); ok {
			require.NoError(t, os.WriteFile(path, []byte(data), 0o600))
			require.NoError(t, unix.Chmod(path, 0o644))
		} else {
			require.NoError(t, os.Mkdir(path, 0o700))
			require.NoError(t, unix.Chmod(path, 0o2755))
		}
	}
}

func (v *volume) writeRecordFixture(body string) {
	v.n.t.Helper()
	require.NoError(v.n.t, os.WriteFile(
		filepath.Join(v.n.StateDir(), fmt.Sprintf("%x", sha256.Sum256([]byte(v.dir)))),
		fmt.Appendf(nil, `{"version":1,"crc32":%d,"volume":%s}`, crc32.ChecksumIEEE([]byte(body)), body), 0o600))
}

func TestFormatVersionOneIsAdoptedUnchanged(t *testing.T) {
	t.Parallel()
	for layout, listing := range map[string]string{"atomic": formatOneAtomic, "plain": formatOnePlain} {
		t.Run(layout, func(t *testing.T) {
			n := newStoppedNode(t)
			version := n.secret("db-0", files{"password": "one", "pinned": "two"})
			v := n.pod("db-0", attributes{
				"layout": layout, "sources": "[{secret: {name: db-$(POD_ORDINAL)}}, {nodePublishSecret: {directory: sent}}]",
			}, withLabel("apps.kubernetes.io/pod-index", "0"), withFSGroup(0), withSubPath("pinned"), withNestedMount("nested"), withNodePublishSecret)
			v.Secrets = files{"key": "three"}

			mountFixture(t, v.dir, "2755")
			writeFixture(t, v.dir, listing)
			mountFixture(t, n.StateDir(), "700")
			body := strings.NewReplacer("$ID", v.ID(), "$TARGET", v.dir, "$LAYOUT", layout, "$UID", string(v.Pod.UID), "$TOKEN", v.Token).Replace(formatOneRecord)
			v.writeRecordFixture(body)
			running := v.run("app")
			before, nested := describe(t, v.dir), v.stat("nested").Ino
			changes := watchChanges(t, v.dir, v.path("password"), v.path("pinned"))

			n.start()
			v.awaitVersion(version)
			v.publish().awaitFresh()
			require.Empty(t, changes())
			require.Equal(t, before, describe(t, v.dir))
			var mount unix.Statfs_t
			require.NoError(t, unix.Statfs(v.dir, &mount))
			require.Zero(t, mount.Flags&unix.ST_NOEXEC)

			n.secret("db-0", files{"password": v1, "pinned": v2})
			running.rests("/etc/pinned", v2)
			v.reaches(files{"password": v1, "pinned": v2, "sent/key": "three"})
			require.Equal(t, nested, v.stat("nested").Ino)
			running.Stop()
			require.NoError(t, running.Unbind())
			v.unpublish()
			n.requireEmpty()
		})
	}
}
