//go:build linux

// Package atomicdir makes a directory equal a tree of files, from any state
// that an interrupted writer can leave, and touches nothing that is already
// right.
//
// The atomic layout is kubelet's, plus one stable directory:
//
//	..2027_01_02_15_04_05.000000000/   a generation, never modified
//	..data -> ..2027_01_02_15_04_05.000000000
//	name   -> ..data/name
//	..live/                            pinned paths, linked from every generation
//
// The plain layout is the tree itself. Every call goes through a directory
// descriptor and no link is ever followed, so nothing outside can be reached.
package atomicdir

import (
	"fmt"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/keymount/keymount/pkg/content/tree"
)

const (
	dataLink = "..data"
	dataTemp = "..data_tmp"
	liveDir  = "..live"
	fileTemp = "..tmp"

	generationFormat = "..2006_01_02_15_04_05.000000000"

	// retireAfter is how long a replaced generation stays, so that a reader
	// who resolved ..data just before the swap still finds its file.
	retireAfter = 25 * time.Millisecond
)

// UnfinishedMode is the mode that a new root must have. The first Sync replaces
// it as its last step, which is how a later process tells a complete volume
// from one that a crash left half written. No tree has the sticky bit.
const UnfinishedMode = unix.S_ISVTX | 0o700

// Finished reports whether a Sync of root has ever completed.
func Finished(root int) (bool, error) {
	var st unix.Stat_t
	if err := unix.Fstat(root, &st); err != nil {
		return false, fmt.Errorf("stat volume: %w", err)
	}
	return st.Mode&unix.S_ISVTX == 0, nil
}

// Dir remembers what one directory holds. It is not safe for concurrent use.
type Dir struct {
	plain bool
	// synced is the last tree that was written without error.
	synced *tree.Tree
	// disk is nil until the directory has been read, and after any error.
	disk    *contents
	retired []retiredGeneration
	behind  map[string]*pendingRewrite
}

// contents is a directory, split by how each part is updated.
type contents struct {
	rootPerm tree.Perm
	// stable is updated where it stands: the root itself in the plain layout,
	// else a root that holds only ..live.
	stable *node
	// The rest is empty in the plain layout.
	generationName string
	generation     *node
	links          *node
}

type retiredGeneration struct {
	name string
	due  time.Time
}

// New returns a Dir that reads the directory at its first Sync.
func New(plain bool) *Dir {
	return &Dir{plain: plain}
}

// Result says what a Sync did and what it left for later.
type Result struct {
	// Changed is whether anything that a reader can see was written.
	Changed bool
	// Behind is whether a pinned file still waits for its readers to close it.
	Behind bool
	// Again, unless zero, is when Sync must next be called, with any tree.
	Again time.Duration
}

// Sync makes the directory open at root equal t. It never waits for a reader.
// The caller makes sure of Footprint(t) free bytes first.
func (d *Dir) Sync(root int, t *tree.Tree) (Result, error) {
	changed, err := d.sync(root, t)
	if err != nil {
		d.disk, d.synced = nil, nil
		return Result{}, err
	}
	d.synced = t
	result := Result{Changed: changed, Behind: len(d.behind) > 0}
	switch {
	case result.Behind:
		result.Again = d.rewriteDelay()
	case len(d.retired) > 0:
		result.Again = max(time.Until(d.retired[0].due), time.Millisecond)
	}
	return result, nil
}

// Retiring reports whether replaced generations still take up space.
func (d *Dir) Retiring() bool { return len(d.retired) > 0 }

func (d *Dir) sync(root int, t *tree.Tree) (bool, error) {
	if d.disk == nil {
		if err := d.read(root); err != nil {
			return false, err
		}
	}
	have, want := d.disk, d.disk
	if t != d.synced {
		var err error
		if want, err = layOut(t, d.plain, have.stable); err != nil {
			return false, err
		}
	}
	w := newWriter(root, t.DirPerm)

	// Pinned files go first, so that they are current when ..data signals.
	if err := w.update(root, "", have.stable, want.stable, d.queueRewrite); err != nil {
		return false, err
	}
	if err := d.rewriteQueued(w); err != nil {
		return false, err
	}
	if !d.plain {
		if err := d.swap(w, have, want); err != nil {
			return false, err
		}
	}
	if have.rootPerm != want.rootPerm {
		if err := setPerm(root, want.rootPerm); err != nil {
			return false, fmt.Errorf("set owner and mode of the volume: %w", err)
		}
	}
	d.disk = want
	return w.changed, d.sweep(root)
}

// swap publishes a new generation if anything changed, in kubelet's order.
func (d *Dir) swap(w *writer, have, want *contents) error {
	previous := have.generationName
	want.generationName = previous
	if w.changed || !have.generation.equal(want.generation) {
		name := time.Now().UTC().Format(generationFormat)
		if err := w.create(w.root, name, want.generation); err != nil {
			return err
		}
		if err := w.replace(w.root, dataLink, dataTemp, linkTo(name)); err != nil {
			return err
		}
		want.generationName = name
		d.retire(previous)
	}
	return w.update(w.root, "", have.links, want.links, nil)
}

func (d *Dir) retire(generation string) {
	if generation != "" {
		d.retired = append(d.retired, retiredGeneration{generation, time.Now().Add(retireAfter)})
	}
}

func (d *Dir) sweep(root int) error {
	for len(d.retired) > 0 && !time.Now().Before(d.retired[0].due) {
		if err := removeAll(root, d.retired[0].name); err != nil {
			return err
		}
		d.retired = d.retired[1:]
	}
	return nil
}

// read learns what the directory holds, and clears what a crash left behind.
func (d *Dir) read(root int) error {
	all, err := scan(root, ".")
	if err != nil {
		return err
	}
	// The comparison with the disk queues again whatever is still behind.
	d.behind, d.retired = nil, nil
	disk := &contents{rootPerm: all.perm, stable: newDir(tree.Perm{}), links: newDir(tree.Perm{})}
	if link := all.children[dataLink]; !d.plain && link.is(kindLink) {
		if target := all.children[link.target]; target.is(kindDir) && isGeneration(link.target) {
			disk.generationName, disk.generation = link.target, target
		}
	}
	for name, n := range all.children {
		switch {
		case !strings.HasPrefix(name, ".."):
			if d.plain {
				disk.stable.children[name] = n
			} else {
				disk.links.children[name] = n
			}
		case !d.plain && name == liveDir:
			disk.stable.children[name] = n
		case !d.plain && name == dataLink && n.is(kindLink), name == disk.generationName:
		default:
			if err := removeAll(root, name); err != nil {
				return err
			}
		}
	}
	d.disk = disk
	return nil
}

func isGeneration(name string) bool {
	_, err := time.Parse(generationFormat, name)
	return err == nil
}
