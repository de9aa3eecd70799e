//go:build linux

package atomicdir

import (
	"errors"
	"fmt"

	"golang.org/x/sys/unix"

	"github.com/keymount/keymount/pkg/content/tree"
)

// writer carries out the changes of one Sync.
type writer struct {
	dir     *Dir
	readers Readers
	root    int
	// uid and gid are the owner that a new entry gets by itself. The gid is -1
	// where it may be inherited from a directory instead.
	uid, gid int

	changed, replacedPin bool
}

func newWriter(dir *Dir, root int, dirPerm tree.Perm, readers Readers) *writer {
	w := &writer{dir: dir, readers: readers, root: root, uid: unix.Geteuid(), gid: unix.Getegid()}
	if dirPerm.GID != w.gid {
		w.gid = -1
	}
	return w
}

func (w *writer) change() {
	if !w.changed {
		w.changed = true
		w.readers.Changing()
	}
}

// update turns the entries of dir, found at prefix, from have into want.
func (w *writer) update(dir int, prefix string, have, want *node) error {
	if have == want {
		return nil
	}
	for name, n := range want.children {
		old := have.children[name]
		var err error
		switch {
		case old.equal(n):
		case old.is(kindDir) && n.is(kindDir):
			err = inDir(dir, name, func(fd int) error {
				if old.perm != n.perm {
					if err := setPerm(fd, n.perm); err != nil {
						return err
					}
				}
				return w.update(fd, prefix+name+"/", old, n)
			})
		case old.is(kindFile) && n.is(kindFile) && n.pinned:
			err = w.replacePin(dir, prefix, name, n)
		case old == nil && n.is(kindLink):
			err = w.create(dir, name, n)
		case old != nil && (old.is(kindDir) || n.is(kindDir)):
			// A rename cannot put a directory over a file, or the reverse.
			w.change()
			if err = removeAll(dir, name); err == nil {
				err = w.replace(dir, name, fileTemp, n)
			}
		default:
			err = w.replace(dir, name, fileTemp, n)
		}
		if err != nil {
			return err
		}
	}
	for name := range have.children {
		if want.children[name] == nil {
			w.change()
			if err := removeAll(dir, name); err != nil {
				return err
			}
		}
	}
	return nil
}

// replace builds n under a temporary name in the root, out of sight of any
// subPath directory, and renames it into place.
func (w *writer) replace(dir int, name, temp string, n *node) error {
	if err := w.create(w.root, temp, n); err != nil {
		return err
	}
	if err := unix.Renameat(w.root, temp, dir, name); err != nil {
		return fmt.Errorf("rename to %q: %w", name, err)
	}
	return nil
}

// create makes n, and all below it, where nothing is yet.
func (w *writer) create(dir int, name string, n *node) error {
	w.change()
	var err error
	switch n.kind {
	case kindLink:
		err = unix.Symlinkat(n.target, dir, name)
	case kindDir:
		if err = unix.Mkdirat(dir, name, 0o700); err == nil {
			err = inDir(dir, name, func(fd int) error { return w.fill(fd, n) })
		}
	default:
		err = withFile(dir, name, unix.O_WRONLY|unix.O_CREAT|unix.O_EXCL, func(fd int) error { return w.fill(fd, n) })
	}
	if err != nil {
		return fmt.Errorf("create %q: %w", name, err)
	}
	return nil
}

// fill gives a new file or directory its contents and then its owner and mode,
// so that no reader can open it early.
func (w *writer) fill(fd int, n *node) error {
	for name, child := range n.children {
		if err := w.create(fd, name, child); err != nil {
			return err
		}
	}
	if err := writeAll(fd, n.data); err != nil {
		return err
	}
	if n.perm.UID == w.uid && n.perm.GID == w.gid {
		return unix.Fchmod(fd, n.perm.Mode)
	}
	return setPerm(fd, n.perm)
}

func setPerm(fd int, perm tree.Perm) error {
	// Owner first: a change of owner can clear mode bits.
	if err := unix.Fchown(fd, perm.UID, perm.GID); err != nil {
		return fmt.Errorf("change owner to %d:%d: %w", perm.UID, perm.GID, err)
	}
	return unix.Fchmod(fd, perm.Mode)
}

func writeAll(fd int, data []byte) error {
	for len(data) > 0 {
		n, err := unix.Write(fd, data)
		if err != nil && !errors.Is(err, unix.EINTR) {
			return err
		}
		data = data[max(n, 0):]
	}
	return nil
}
