package integration

import (
	"io"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/keymount/keymount/pkg/fault"
	"github.com/keymount/keymount/pkg/status"
)

const mebibyte = 1 << 20

// awaitValue is reaches for a password that is too long to print.
func (v *volume) awaitValue(want string) {
	v.n.t.Helper()
	v.n.eventually(func(c *assert.CollectT) {
		got := read(c, v.dir)["password"]
		assert.Zero(c, len(want)-len(got))
		if got != want {
			c.Errorf("the file starts with %.20q, not %.20q", got, want)
		}
	})
}

func TestSecretGrowsFromTenBytesToAMebibyteAndBack(t *testing.T) {
	n := newNode(t)
	n.secret("db", password("0123456789"))
	volumes := []*volume{
		n.pod("atomic", fromDB()).publish(),
		n.pod("plain", fromDB("layout", "plain")).publish(),
		n.pod("pinned", fromDB(), withSubPath("password")).publish(),
	}
	for _, value := range []string{padded(v1, mebibyte), padded(v2, mebibyte), "9876543210"} {
		n.secret("db", password(value))
		for _, v := range volumes {
			v.awaitValue(value)
		}
	}
	require.Empty(t, n.API.Events())
}

func TestFilesHeldOpenFillTheVolumeOnlyUntilTheyAreClosed(t *testing.T) {
	n := newNode(t, "--memory-budget=32Mi")
	value := func(i int) string { return padded(numbered(i), mebibyte) }
	versionIn := func(file *os.File) int {
		data, err := io.ReadAll(io.NewSectionReader(file, 0, 2*mebibyte))
		require.NoError(t, err)
		require.Zero(t, len(data)-mebibyte)
		return numberOf(t, strings.TrimRight(string(data), "."))
	}
	n.secret("db", password(value(0)))
	v := n.pod("app", fromDB()).publish()

	var held []*os.File
	var last status.Volume
	for last.State != status.Stale {
		require.Less(t, len(held), 16, "the files that are held open have outgrown the namespace's share")
		file, err := os.Open(v.path("password"))
		require.NoError(t, err)
		held = append(held, file)
		version := n.secret("db", password(value(len(held))))
		n.eventually(func(c *assert.CollectT) {
			last = v.status(c)
			assert.True(c, hasVersion(last, version) || last.State == status.Stale)
			assert.Empty(c, v.leftovers(c))
		})
	}
	require.EqualValues(t, fault.Limit, last.Reason, last.Message)
	v.publish()
	require.LessOrEqual(t, n.metric(t, "keymount_budget_used_bytes"), 16*mebibyte)

	for version, file := range held {
		require.Equal(t, version, versionIn(file))
		require.NoError(t, file.Close())
	}
	closed := time.Now()
	v.awaitValue(value(len(held)))
	t.Logf("caught up %v after they were closed", time.Since(closed).Round(time.Millisecond))
	v.awaitFresh()
}

func TestUpdateSucceedsInATmpfsWithNoFreePage(t *testing.T) {
	t.Parallel()
	for _, layout := range layouts() {
		t.Run(layout, func(t *testing.T) {
			n := newNode(t)
			v := n.running(fromDB("layout", layout))
			filler, err := os.OpenFile(v.dir, os.O_WRONLY|unix.O_TMPFILE, 0o600)
			require.NoError(t, err)
			defer filler.Close()
			_, err = filler.Write(make([]byte, 64*mebibyte))
			require.ErrorIs(t, err, unix.ENOSPC)

			n.secret("db", password(v2))
			v.reaches(password(v2))
		})
	}
}
