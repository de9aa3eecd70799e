//go:build linux

package atomicdir

import (
	"fmt"
	"io"
	"io/fs"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/keymount/keymount/pkg/content/tree"
)

type fixture struct {
	testing.TB
	path  string
	root  int
	plain bool
	dir   *Dir

	// What the fixture answers as the Readers, and what it was told.
	mounting bool
	bound    uint64
	calls    []string
}

func (f *fixture) Changing()               { f.calls = append(f.calls, "Changing") }
func (f *fixture) Replaced()               { f.calls = append(f.calls, "Replaced") }
func (f *fixture) Mounting() bool          { return f.mounting }
func (f *fixture) Bound(inode uint64) bool { return inode == f.bound }

func newFixture(tb testing.TB, plain bool) *fixture {
	tb.Helper()
	f := &fixture{TB: tb, path: tb.TempDir(), plain: plain, dir: New(plain, nil)}
	require.NoError(tb, unix.Chmod(f.path, UnfinishedMode))
	var err error
	f.root, err = unix.Open(f.path, unix.O_RDONLY|unix.O_DIRECTORY, 0)
	require.NoError(tb, err)
	tb.Cleanup(func() { require.NoError(tb, unix.Close(f.root)) })
	return f
}

func inBothLayouts(t *testing.T, test func(f *fixture)) {
	t.Helper()
	for name, plain := range map[string]bool{"atomic": false, "plain": true} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(newFixture(t, plain))
		})
	}
}

func own(mode uint32) tree.Perm {
	return tree.Perm{Mode: mode, UID: os.Geteuid(), GID: os.Getegid()}
}

func treeOf(files map[string]string, pins ...tree.Pin) *tree.Tree {
	t := &tree.Tree{DirPerm: own(0o750), Pins: pins}
	for _, path := range slices.Sorted(maps.Keys(files)) {
		t.Files = append(t.Files, tree.File{Path: path, Data: []byte(files[path]), Perm: own(0o640)})
	}
	return t
}

func (f *fixture) sync(t *tree.Tree) Result {
	f.Helper()
	result, err := f.dir.Sync(f.root, t, f)
	require.NoError(f, err)
	return result
}

// settle syncs until nothing is left to do, and reports whether anything changed.
func (f *fixture) settle(t *tree.Tree) (changed bool) {
	f.Helper()
	for {
		result := f.sync(t)
		changed = changed || result.Changed
		if result.Again == 0 {
			return changed
		}
		time.Sleep(result.Again)
	}
}

func (f *fixture) restart() { f.dir = New(f.plain, f.dir.mountPoints) }

func (f *fixture) at(path string) string { return filepath.Join(f.path, path) }

// visible returns the files as an application finds them, through links.
func (f *fixture) visible() map[string]string {
	f.Helper()
	files := map[string]string{}
	var walk func(dir string)
	walk = func(dir string) {
		entries, err := os.ReadDir(f.at(dir))
		require.NoError(f, err)
		for _, entry := range entries {
			path := filepath.Join(dir, entry.Name())
			if strings.HasPrefix(path, "..") {
				continue
			}
			info, err := os.Stat(f.at(path))
			require.NoError(f, err)
			if info.IsDir() {
				require.Equal(f, fs.FileMode(0o750), info.Mode().Perm(), path)
				walk(path)
				continue
			}
			data, err := os.ReadFile(f.at(path))
			require.NoError(f, err)
			require.Equal(f, fs.FileMode(0o640), info.Mode(), path)
			files[path] = string(data)
		}
	}
	walk(".")
	return files
}

// requireTidy checks that nothing but the layout's own entries is hidden.
func (f *fixture) requireTidy(pinned bool) {
	f.Helper()
	var want []string
	if !f.plain {
		generation, err := os.Readlink(f.at(dataLink))
		require.NoError(f, err)
		want = []string{f.at(generation), f.at(dataLink)}
		if pinned {
			want = append(want, f.at(liveDir))
		}
	}
	hidden, err := filepath.Glob(f.at("..*"))
	require.NoError(f, err)
	require.Equal(f, want, hidden)
}

func (f *fixture) inode(path string) uint64 {
	f.Helper()
	var st unix.Stat_t
	require.NoError(f, unix.Stat(f.at(path), &st))
	return st.Ino
}

func randomFiles(rng *rand.Rand) map[string]string {
	files := map[string]string{}
	for range rng.IntN(6) {
		path := string(rune('a' + rng.IntN(3)))
		for rng.IntN(2) == 0 {
			path = filepath.Join(path, string(rune('a'+rng.IntN(3))))
		}
		maps.DeleteFunc(files, func(other, _ string) bool {
			return strings.HasPrefix(other, path+"/") || strings.HasPrefix(path, other+"/")
		})
		files[path] = strings.Repeat("x", rng.IntN(3))
	}
	return files
}

func TestAnyTreeFollowsAnyOther(t *testing.T) {
	t.Parallel()
	inBothLayouts(t, func(f *fixture) {
		rng := rand.New(rand.NewPCG(1, 2))
		var previous map[string]string
		for range 300 {
			if rng.IntN(4) == 0 {
				f.restart()
			}
			files := randomFiles(rng)
			changed := f.sync(treeOf(files)).Changed
			require.Equal(f, files, f.visible())
			if previous != nil {
				require.Equal(f, !maps.Equal(files, previous), changed)
			}
			previous = files
		}
		require.False(f, f.settle(treeOf(previous)))
		f.requireTidy(false)
	})
}

func TestPinnedDirectoriesKeepTheirInodes(t *testing.T) {
	t.Parallel()
	pins := []tree.Pin{{Path: "conf", Dir: true}, {Path: "conf/in/file"}, {Path: "etc/deep/file"}, {Path: "nested", Dir: true}}
	inBothLayouts(t, func(f *fixture) {
		rng := rand.New(rand.NewPCG(3, 4))
		inodes := map[string]uint64{}
		for range 200 {
			if rng.IntN(4) == 0 {
				f.restart()
			}
			files := randomFiles(rng)
			want := maps.Clone(files)
			for _, path := range []string{"conf/in/file", "etc/deep/file", "conf/free", "etc/deep/free"} {
				if rng.IntN(3) > 0 {
					files[path] = strings.Repeat("y", rng.IntN(9000))
					want[path] = files[path]
				} else if strings.HasSuffix(path, "file") {
					want[path] = ""
				}
			}
			f.mounting = rng.IntN(2) == 0
			f.sync(treeOf(files, pins...))
			require.Equal(f, want, f.visible())
			for _, pin := range pins {
				if !pin.Dir {
					continue
				}
				if inodes[pin.Path] == 0 {
					inodes[pin.Path] = f.inode(pin.Path)
					// Held, so that a new file cannot get the same number.
					fd, err := unix.Open(f.at(pin.Path), unix.O_PATH, 0)
					require.NoError(f, err)
					f.Cleanup(func() { require.NoError(f, unix.Close(fd)) })
				}
				require.Equal(f, inodes[pin.Path], f.inode(pin.Path), pin.Path)
			}
		}
		f.settle(treeOf(nil, pins...))
		f.requireTidy(true)
	})
}

func TestStuckPinsHoldBackNothingElse(t *testing.T) {
	t.Parallel()
	inBothLayouts(t, func(f *fixture) {
		pins := []tree.Pin{{Path: "covered"}, {Path: "dir", Dir: true}, {Path: "file"}}
		f.dir = New(f.plain, pins[:1])
		first := treeOf(map[string]string{"covered": "1", "dir/a": "1", "file": "1", "free": "1"}, pins...)
		f.settle(first)
		covered := f.inode("covered")
		for range 2 {
			result := f.sync(treeOf(map[string]string{"covered": "2", "dir": "2", "file/a": "2", "free": "2"}, pins...))
			require.Equal(f, []Stuck{{"covered", false}, {"dir", true}, {"file", true}}, result.Stuck)
			require.Equal(f, map[string]string{"covered": "1", "dir/a": "1", "file": "1", "free": "2"}, f.visible())
			require.Equal(f, covered, f.inode("covered"))
			f.restart()
		}
		require.Empty(f, f.sync(first).Stuck)
	})
}

func TestPinnedFileIsReplacedAndSparedWhileBound(t *testing.T) {
	t.Parallel()
	inBothLayouts(t, func(f *fixture) {
		holding := func(value string) *tree.Tree { return treeOf(map[string]string{"a/b": value}, tree.Pin{Path: "a/b"}) }
		f.settle(holding("old value"))
		reader, err := os.Open(f.at("a/b"))
		require.NoError(f, err)
		defer func() { require.NoError(f, reader.Close()) }()
		location := func() string {
			path, err := os.Readlink(fmt.Sprint("/proc/self/fd/", reader.Fd()))
			require.NoError(f, err)
			return strings.Replace(strings.TrimPrefix(path, f.path), " (deleted)", "//deleted", 1)
		}
		require.False(f, IsReplaced(location()))

		f.mounting, f.bound, f.calls = true, f.inode("a/b"), nil
		f.sync(holding("new"))
		f.restart()
		f.sync(holding("new"))
		time.Sleep(spareFor)
		f.sync(holding("new"))
		require.Equal(f, []string{"Changing", "Replaced"}, f.calls)
		require.Equal(f, map[string]string{"a/b": "new"}, f.visible())
		require.FileExists(f, f.at(location()))

		for _, bound := range []uint64{f.bound, 0} {
			if f.bound = bound; bound == 0 {
				f.settle(holding("new"))
			}
			require.True(f, IsReplaced(location()))
			require.Equal(f, "a/b", PathOf(location()))
		}
		f.requireTidy(true)
		old, err := io.ReadAll(reader)
		require.NoError(f, err)
		require.Equal(f, "old value", string(old))
	})
}

func TestChangeToAPinnedFileAloneIsSignalledByTheNextSync(t *testing.T) {
	t.Parallel()
	f := newFixture(t, false)
	holding := func(value string) *tree.Tree { return treeOf(map[string]string{"a": value}, tree.Pin{Path: "a"}) }
	f.settle(holding("0"))
	// The second change comes too soon for the first to have been signalled.
	for _, next := range [][2]string{{"1", "1"}, {"2", "3"}} {
		before := f.dir.disk.generationName
		require.Positive(t, f.sync(holding(next[0])).Again)
		f.calls = nil
		require.Equal(t, next[0] != next[1], f.sync(holding(next[1])).Changed)
		require.Equal(t, next[0] != next[1], slices.Contains(f.calls, "Changing"))
		after, err := os.Readlink(f.at(dataLink))
		require.NoError(t, err)
		require.NotEqual(t, before, after)
	}
}

func TestPlantedEntriesLeadNowhere(t *testing.T) {
	t.Parallel()
	inBothLayouts(t, func(f *fixture) {
		outside := f.TempDir()
		victim := filepath.Join(outside, "file")
		require.NoError(f, os.WriteFile(victim, []byte("untouched"), 0o600))
		for name, target := range map[string]string{
			dataLink: outside, dataTemp: outside, liveDir: outside, fileTemp: victim, "dir": outside, "pinned": victim, "extra": outside,
		} {
			require.NoError(f, os.Symlink(target, f.at(name)))
		}
		require.NoError(f, unix.Mkfifo(f.at("pipe"), 0o600))
		require.NoError(f, os.MkdirAll(f.at("..2020_01_01_00_00_00.000000000/half/written"), 0o700))

		files := map[string]string{"dir/file": "a", "pinned": "b", "pipe": "c"}
		f.settle(treeOf(files, tree.Pin{Path: "dir", Dir: true}, tree.Pin{Path: "pinned"}))
		require.Equal(f, files, f.visible())
		f.requireTidy(true)

		entries, err := os.ReadDir(outside)
		require.NoError(f, err)
		require.Len(f, entries, 1)
		data, err := os.ReadFile(victim)
		require.NoError(f, err)
		require.Equal(f, "untouched", string(data))
	})
}

func TestFinishedOnlyAfterTheFirstSync(t *testing.T) {
	t.Parallel()
	inBothLayouts(t, func(f *fixture) {
		done, err := Finished(f.root)
		require.NoError(f, err)
		require.False(f, done)
		f.sync(treeOf(nil))
		done, err = Finished(f.root)
		require.NoError(f, err)
		require.True(f, done)
	})
}

func TestFootprintCountsPagesAndInodes(t *testing.T) {
	t.Parallel()
	page := int64(os.Getpagesize())
	for _, c := range []struct {
		files         map[string]string
		pages, inodes int64
	}{
		{map[string]string{"empty": ""}, 0, 2},
		{map[string]string{"a": "1", "b": strings.Repeat("x", int(page)+1)}, 3, 4},
		{map[string]string{"a/b/c": "", "a/b/d": "", "a/bb/e": ""}, 0, 7},
		{map[string]string{strings.Repeat("n", 200): ""}, 1, 2},
	} {
		require.Equal(t, (1+c.pages)*page+c.inodes*InodeBytes, Footprint(treeOf(c.files)), slices.Collect(maps.Keys(c.files)))
	}
}

// Run with TMPDIR on a tmpfs.
func BenchmarkSync(b *testing.B) {
	for _, count := range []int{4, 1000, 10000} {
		b.Run(fmt.Sprint(count, " files"), func(b *testing.B) {
			f := newFixture(b, false)
			files := map[string]string{}
			for i := range count {
				files[fmt.Sprint("key", i)] = strings.Repeat("x", 1000)
			}
			first := treeOf(files)
			files["key0"] = "changed"
			trees := []*tree.Tree{first, treeOf(files)}
			for i := 0; b.Loop(); i++ {
				f.sync(trees[i%2])
			}
		})
	}
}
