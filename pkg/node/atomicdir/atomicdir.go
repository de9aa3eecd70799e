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
// The plain layout is the tree itself. In neither is a file ever written again
// once it has its name: it is replaced by a rename. Every call goes through a
// directory descriptor and no link is ever followed, so nothing outside can be
// reached.
package atomicdir

import (
	"errors"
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
	plain       bool
	mountPoints []tree.Pin
	// synced is the last tree that was written without error.
	synced *tree.Tree
	// disk is nil until the directory has been read, and after any error.
	disk    *contents
	retired []retiredGeneration
	spared  []sparedFile
	// unsignalled is whether ..data has yet to signal a change to pinned files.
	unsignalled bool
}

// contents is a directory, split by how each part is updated.
type contents struct {
	rootPerm tree.Perm
	// stable is updated where it stands: the root itself in the plain layout,
	// else a root that holds only ..live.
	stable *node
	// stuck are the pins that differ from the tree.
	stuck []Stuck
	// The rest is empty in the plain layout.
	generationName string
	generation     *node
	links          *node
}

type retiredGeneration struct {
	name string
	due  time.Time
}

// New returns a Dir that reads the directory at its first Sync. The mount points
// are those pins on which containers mount something else.
func New(plain bool, mountPoints []tree.Pin) *Dir {
	return &Dir{plain: plain, mountPoints: mountPoints}
}

// Readers are those who use the directory, as far as a Sync must involve them.
type Readers interface {
	// Changing is called once in a Sync, before anything visible is written.
	Changing()
	// Replaced is called once pinned files have new inodes, and before ..data
	// signals the update. Mounts of those files still show the old ones.
	Replaced()
	// Mounting reports whether a pinned file may be about to be mounted.
	Mounting() bool
	// Bound reports whether a replaced file may still be about to be mounted.
	Bound(inode uint64) bool
}

// Result says what a Sync did and what it left for later.
type Result struct {
	// Changed is whether anything that a reader can see was written.
	Changed bool
	// Stuck are the pins that could not be changed. All else was written.
	Stuck []Stuck
	// Again, unless zero, is when Sync must next be called, with any tree.
	Again time.Duration
}

// Sync makes the directory open at root equal t. It never waits for a reader.
// The caller makes sure of Footprint(t) free bytes first.
func (d *Dir) Sync(root int, t *tree.Tree, readers Readers) (Result, error) {
	changed, err := d.sync(root, t, readers)
	if err != nil {
		d.disk, d.synced = nil, nil
		return Result{}, err
	}
	d.synced = t
	result := Result{Changed: changed, Stuck: d.disk.stuck}
	switch {
	case d.unsignalled:
		result.Again = time.Millisecond
	case len(d.retired) > 0:
		result.Again = max(time.Until(d.retired[0].due), time.Millisecond)
	case len(d.spared) > 0:
		result.Again = max(time.Until(d.spared[0].due), time.Millisecond)
	}
	return result, nil
}

// Retiring reports whether replaced generations still take up space.
func (d *Dir) Retiring() bool { return len(d.retired) > 0 }

func (d *Dir) sync(root int, t *tree.Tree, readers Readers) (bool, error) {
	if d.disk == nil {
		if err := d.read(root); err != nil {
			return false, err
		}
	}
	have, want := d.disk, d.disk
	if t != d.synced {
		want = d.layOut(t, have.stable)
	}
	w := newWriter(d, root, t.DirPerm, readers)

	// Pinned files go first, so that they are current when ..data signals.
	err := w.update(root, "", have.stable, want.stable)
	if w.replacedPin {
		readers.Replaced()
	}
	if err != nil {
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
	return w.changed, errors.Join(d.sweep(root), d.sweepSpared(root, readers))
}

// swap publishes a new generation if anything changed, in kubelet's order.
func (d *Dir) swap(w *writer, have, want *contents) error {
	want.generationName = have.generationName
	var err error
	switch differs := !have.generation.equal(want.generation); {
	case differs, w.changed && (d.unsignalled || !w.replacedPin):
		err = d.publish(w, want)
	case w.changed:
		// A generation that is only a signal waits for the next Sync, so that other
		// volumes' containers get their files first.
		d.unsignalled = true
	case d.unsignalled:
		// The change has been counted, so a copy of the writer takes this one.
		counted := *w
		counted.changed = true
		err = d.publish(&counted, want)
	}
	if err != nil {
		return err
	}
	return w.update(w.root, "", have.links, want.links)
}

func (d *Dir) publish(w *writer, want *contents) error {
	name := time.Now().UTC().Format(generationFormat)
	if err := w.create(w.root, name, want.generation); err != nil {
		return err
	}
	if err := w.replace(w.root, dataLink, dataTemp, linkTo(name)); err != nil {
		return err
	}
	d.retire(want.generationName)
	want.generationName, d.unsignalled = name, false
	return nil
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
	d.retired, d.spared = nil, nil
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
		case isSpared(name, n):
			d.spare(name, n)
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
