package integration

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.yaml.in/yaml/v3"
	"golang.org/x/sys/unix"
	corev1 "k8s.io/api/core/v1"

	"github.com/keymount/keymount/test/harness"
)

func layouts() []string { return []string{"atomic", "plain"} }

func TestUnselectedKeysAndInputsAreNowhereInTheVolumeOrTheRecord(t *testing.T) {
	n := newNode(t)
	n.secret("db", files{"username": v1, "password": v2})
	v := n.pod("app", attributes{"sources": `
- secret: {name: db, items: [{key: username, path: testing/secret}]}
- file: {path: greeting, template: "hello ${username}", envFrom: [{secretRef: {name: db}}]}`})
	v.publish().holds(files{"testing/secret": v1, "greeting": "hello " + v1})
	require.NotContains(t, fmt.Sprint(describe(t, v.dir), describe(t, n.StateDir())), v2)
}

func TestVolumeIsItsOwnCappedTmpfs(t *testing.T) {
	n := newNode(t)
	v := n.running(fromDB())
	var mount unix.Statfs_t
	require.NoError(t, unix.Statfs(v.dir, &mount))
	require.EqualValues(t, unix.TMPFS_MAGIC, mount.Type)
	const flags = unix.ST_NOSUID | unix.ST_NODEV
	require.EqualValues(t, flags, mount.Flags&(flags|unix.ST_NOEXEC))

	stats, err := n.Kubelet.NodeGetVolumeStats(t.Context(), &csi.NodeGetVolumeStatsRequest{VolumeId: v.ID(), VolumePath: v.dir})
	require.NoError(t, err)
	bytes := stats.GetUsage()[0]
	require.Equal(t, csi.VolumeUsage_BYTES, bytes.GetUnit())
	require.EqualValues(t, os.Getpagesize(), bytes.GetUsed())
	require.Equal(t, int64(mount.Blocks)*mount.Bsize, bytes.GetTotal())
	require.LessOrEqual(t, bytes.GetTotal(), int64(64<<20))
}

func TestBytesAreExact(t *testing.T) {
	n := newNode(t)
	want := files{"newline": v1 + "\n", "crlf": v1 + "\r\n", "empty": "", "binary": "\xff\x00\xfe" + v1, ".hidden": v1}
	n.secret("db", want)
	n.API.Apply(&corev1.ConfigMap{ObjectMeta: named("db"), Data: files{"text": "é\n"}, BinaryData: map[string][]byte{"binary": {0xff, 0}}})
	for _, layout := range layouts() {
		n.pod("secret-"+layout, fromDB("layout", layout)).publish().holds(want)
		n.pod("config-"+layout, attributes{"configMapName": "db", "layout": layout}).publish().holds(files{"text": "é\n", "binary": "\xff\x00"})
	}
}

func TestYAMLTemplateCarriesAnyValueAcrossRotations(t *testing.T) {
	n := newNode(t)
	v := n.running(attributes{"sources": `
- file:
    path: values.yaml
    template: "password: ${P}\n"
    env: [{name: P, valueFrom: {secretKeyRef: {name: db, key: password}}}]`})
	for _, value := range []string{"a: b #c", ">x", `\C`, "0123", "null", "two\nlines", "${P}"} {
		v.awaitVersion(n.secret("db", password(value)))
		var document map[string]any
		require.NoError(t, yaml.Unmarshal([]byte(read(t, v.dir)["values.yaml"]), &document))
		require.Equal(t, map[string]any{"password": value}, document)
	}
}

func TestChangeThatAltersNoOutputTouchesNothing(t *testing.T) {
	t.Parallel()
	for _, layout := range layouts() {
		t.Run(layout, func(t *testing.T) {
			n := newNode(t)
			v := n.running(fromDB("layout", layout, "items", "[{key: password, path: password}]"))
			changes := watchChanges(t, v.dir, v.path("password"))

			labelled := &corev1.Secret{ObjectMeta: named("db"), StringData: password(v1)}
			labelled.Labels = map[string]string{"edited": "yes"}
			v.awaitVersion(n.API.Apply(labelled))
			v.awaitVersion(n.secret("db", files{"password": v1, "unselected": v2}))
			n.deleteSecret("db")
			v.awaitVersion(n.secret("db", password(v1)))
			require.Empty(t, changes())
		})
	}
}

func TestUpdateSignalsAsKubeletDoes(t *testing.T) {
	n := newNode(t)
	v := n.running(fromDB())
	ofDirectory, ofFile := watchChanges(t, v.dir), watchChanges(t, v.path("password"))
	n.secret("db", password(v2))
	v.reaches(password(v2))
	require.Contains(t, ofDirectory(), signal{unix.IN_MOVED_TO, "..data"})
	var signals []signal
	n.eventually(func(c *assert.CollectT) {
		signals = append(signals, ofFile()...)
		assert.Contains(c, signals, signal{unix.IN_DELETE_SELF, ""})
	})
}

func TestPlainLayoutHasEachFileOnceAndNoLinks(t *testing.T) {
	n := newNode(t)
	v := n.running(fromDB("layout", "plain", "items", "[{key: password, path: a/b}, {key: password, path: c}]"))
	n.secret("db", password(v2))
	v.reaches(files{"a/b": v2, "c": v2})

	var found []string
	require.NoError(t, filepath.WalkDir(v.dir, func(path string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		found = append(found, path)
		file, err := os.OpenFile(path, os.O_RDONLY|unix.O_NOFOLLOW, 0)
		if err != nil {
			return err
		}
		return file.Close()
	}))
	require.Equal(t, []string{v.path("a/b"), v.path("c")}, found)
}

// asUser runs do on a thread that reaches files as that user and group.
func asUser(id int, do func()) {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	// These calls report no errors.
	_, _ = unix.SetfsgidRetGid(id)
	_, _ = unix.SetfsuidRetUid(id)
	defer func() {
		_, _ = unix.SetfsuidRetUid(0)
		_, _ = unix.SetfsgidRetGid(0)
	}()
	do()
}

func TestOwnersAndModes(t *testing.T) {
	n := newNode(t)
	n.secret("db", password(v1))
	user, group := harness.ID(1000), harness.ID(2000)
	for name, c := range map[string]struct {
		attrs          attributes
		pod            []podOption
		mode, uid, gid int
	}{
		"defaults":   {fromDB(), nil, 0o644, 0, 0},
		"fs-group":   {fromDB("defaultMode", "0400"), []podOption{withFSGroup(group)}, 0o440, 0, group},
		"named-user": {fromDB("defaultMode", "0400", "defaultUser", strconv.Itoa(user)), []podOption{withFSGroup(group)}, 0o400, user, group},
		"per-item":   {fromDB("items", fmt.Sprintf("[{key: password, path: password, mode: 0600, user: %d, group: %d}]", user, group)), nil, 0o600, user, group},
	} {
		v := n.pod(name, c.attrs, c.pod...).publish()
		for _, value := range []string{v2, v1} {
			n.secret("db", password(value))
			v.reaches(password(value))
			file := v.stat("password")
			require.Equal(t, []int{c.mode, c.uid, c.gid}, []int{int(file.Mode & 0o7777), int(file.Uid), int(file.Gid)}, name)
		}
	}
}

func TestLoopingReaderAlwaysGetsAWholeFile(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		layout string
		pod    []podOption
	}{
		"atomic":  {"atomic", nil},
		"plain":   {"plain", nil},
		"subPath": {"atomic", []podOption{withSubPath("password")}},
	} {
		t.Run(name, func(t *testing.T) {
			n := newNode(t)
			id := harness.ID(1000)
			n.rotateDB(2 * time.Millisecond)
			v := n.pod("app", fromDB("layout", c.layout, "defaultMode", "0440"), append(c.pod, withFSGroup(id))...).publish()
			// A container reaches the volume without passing through kubelet's directories.
			root, err := os.Open(v.dir)
			require.NoError(t, err)
			defer root.Close()
			inContainer := &volume{dir: fmt.Sprintf("/proc/self/fd/%d", root.Fd())}

			deadline := time.Now().Add(harness.Patience)
			asUser(id, func() {
				for seen, changes := 0, 0; changes < 100; time.Sleep(100 * time.Microsecond) {
					require.True(t, time.Now().Before(deadline), "only %d changes arrived", changes)
					value, err := inContainer.readLive("password")
					require.NoError(t, err)
					version := numberOf(t, value)
					require.GreaterOrEqual(t, version, seen)
					if version > seen {
						seen, changes = version, changes+1
					}
				}
			})
		})
	}
}

func TestPerPodNames(t *testing.T) {
	n := newNode(t)
	for ordinal, value := range []string{v1, v2} {
		name := fmt.Sprint("db-", ordinal)
		n.secret(name, password(value))
		n.pod(name, attributes{"sources": "- secret: {name: db-$(POD_ORDINAL)}"}, withLabel("apps.kubernetes.io/pod-index", strconv.Itoa(ordinal))).
			publish().holds(password(value))
	}
	n.pod("other", attributes{"sources": "- secret: {name: db-$(POD_ORDINAL)}"}).refused("POD_ORDINAL")
}

// padded is a value of exactly that size.
func padded(value string, size int) string { return value + strings.Repeat(".", size-len(value)) }
