package integration

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/keymount/keymount/pkg/fault"
)

// newCappedNode has a driver that the kernel holds to the container limit that
// goes with its budget. Its peak, with the pages of its volumes, must fit too.
func newCappedNode(t *testing.T, budgetMiB int) *node {
	t.Helper()
	n := newStoppedNode(t, fmt.Sprintf("--memory-budget=%dMi", budgetMiB))
	n.NoRaceDetector = true
	n.start()
	limit := uint64(2*budgetMiB+64) * mebibyte
	require.NoError(t, unix.Prlimit(n.Driver.PID(), unix.RLIMIT_DATA, &unix.Rlimit{Cur: limit, Max: limit}, nil))
	t.Cleanup(func() {
		peak := int64(n.usage(t).PeakResident)
		for _, path := range n.volumeMounts() {
			var mount unix.Statfs_t
			require.NoError(t, unix.Statfs(path, &mount))
			peak += int64(mount.Blocks-mount.Bfree) * mount.Bsize
		}
		t.Logf("peak memory: %d MiB of %d MiB", peak/mebibyte, limit/mebibyte)
		require.Less(t, peak, int64(limit))
	})
	return n
}

// lines is one line for each number below count.
func lines(count int, format string) string {
	var text strings.Builder
	for i := range count {
		fmt.Fprintf(&text, format+"\n", i)
	}
	return text.String()
}

func manyKeys(count int) files {
	data := files{}
	for i := range count {
		data[fmt.Sprint("k", i)] = v1
	}
	return data
}

// aliasBomb expands to 9^12 items.
func aliasBomb() string {
	var bomb strings.Builder
	bomb.WriteString("- &a0 [{key: password, path: p}]\n")
	for i := range 12 {
		fmt.Fprintf(&bomb, "- &a%d [%s]\n", i+1, strings.Repeat(fmt.Sprintf("*a%d,", i), 9))
	}
	return bomb.String()
}

func TestEachLimitIsRefusedByName(t *testing.T) {
	n := newCappedNode(t, 96)
	n.secret("db", password(v1))
	n.secret("big", password(padded(v1, mebibyte)))
	n.secret("many", manyKeys(10_001))
	n.secret("thousands", manyKeys(5000))
	template := func(text string) attributes {
		return attributes{"sources": fmt.Sprintf("- file: {path: f, template: '%s', envFrom: [{secretRef: {name: big}}]}", text)}
	}
	for name, c := range map[string]struct {
		attrs attributes
		says  string
	}{
		"attributes":        {fromDB("items", "[{key: password, path: p}] #"+strings.Repeat("x", 256<<10)), "256 KiB"},
		"objects":           {attributes{"sources": lines(65, "- secret: {name: s%d, optional: true}")}, "64"},
		"files":             {attributes{"secretName": "many"}, "10000 files"},
		"files-multiplied":  {attributes{"sources": lines(4000, "- secret: {name: thousands, directory: d%d}")}, "10000 files"},
		"bytes":             {attributes{"sources": lines(17, "- secret: {name: big, directory: d%d}")}, "16 MiB"},
		"bytes-in-template": {template(strings.Repeat("${password}", 17)), "16 MiB"},
		"work-in-template":  {template(strings.Repeat("${password}", 20_000)), "limit of"},
		"bytes-in-filters":  {template("${password" + strings.Repeat("|base64", 16) + "}"), "limit of"},
		"filters":           {template("${password" + strings.Repeat("|trim", 17) + "}"), "16 filters"},
		"depth":             {fromDB("items", "[{key: password, path: "+strings.Repeat("d/", 32)+"f}]"), "32"},
		"nesting":           {attributes{"sources": strings.Repeat("[", 200_000)}, "sources"},
		"alias-bomb":        {fromDB("items", aliasBomb()), "items"},
	} {
		began := time.Now()
		n.pod(name, c.attrs).refused(c.says)
		t.Logf("%s: refused in %v", name, time.Since(began).Round(time.Millisecond))
	}
	n.requireEmpty()
}

func TestVolumesAtTheLimitsAreAccepted(t *testing.T) {
	n := newCappedNode(t, 512)
	n.secret("db", password(v1))
	n.secret("big", password(padded(v1, mebibyte)))
	n.secret("many", manyKeys(10_000))
	for name, c := range map[string]struct {
		attrs attributes
		files int
	}{
		"objects": {attributes{"sources": lines(64, "- secret: {name: s%d, optional: true}")}, 0},
		"files":   {attributes{"secretName": "many"}, 10_000},
		"bytes":   {attributes{"sources": lines(16, "- secret: {name: big, directory: d%d}")}, 16},
		"depth":   {fromDB("items", "[{key: password, path: "+strings.Repeat("d/", 31)+"f}]"), 1},
	} {
		require.Len(t, read(t, n.pod(name, c.attrs).publish().dir), c.files)
	}
}

func TestUpdateOverALimitKeepsTheLastGoodFiles(t *testing.T) {
	n := newCappedNode(t, 96)
	v := n.running(fromDB("onSourceLoss", "clear"))
	n.secret("db", manyKeys(10_001))
	v.awaitStale(fault.Limit)
	v.publish().holds(password(v1))
	n.secret("db", password(v2))
	v.reaches(password(v2))
	v.awaitFresh()
}
