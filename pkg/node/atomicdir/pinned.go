//go:build linux

package atomicdir

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// Linux cannot mount a deleted file, so a container fails to start if the file
// of its subPath is deleted after kubelet has bound it. While that can happen, a
// replaced file is spared: it moves to the same path below a hidden directory.
const (
	sparedPrefix = "..old_"
	sparedFormat = sparedPrefix + "2006_01_02_15_04_05.000000000"
	// spareFor covers the moment between kubelet's opening a file and binding it.
	spareFor = time.Second
)

type sparedFile struct {
	dir   string
	inode uint64
	due   time.Time
}

// Location returns where the file of a pin is, relative to the root.
func (d *Dir) Location(pin string) string {
	if d.plain {
		return pin
	}
	return liveDir + "/" + pin
}

// PathOf returns the path in the tree of a place in the directory, as the mount
// table gives it. That works for files that have since been replaced too.
func PathOf(location string) string {
	path := strings.TrimPrefix(strings.TrimSuffix(location, "//deleted"), "/")
	for strings.HasPrefix(path, "..") {
		_, path, _ = strings.Cut(path, "/")
	}
	return path
}

// IsReplaced reports whether a place, as for PathOf, is that of a replaced file.
func IsReplaced(location string) bool {
	return strings.HasSuffix(location, "//deleted") || strings.HasPrefix(location, "/"+sparedPrefix)
}

// replacePin gives a pinned file, the entry name of dir, a new inode.
func (w *writer) replacePin(dir int, prefix, name string, n *node) error {
	w.replacedPin = true
	if !w.readers.Mounting() {
		return w.replace(dir, name, fileTemp, n)
	}
	var old unix.Stat_t
	if err := unix.Fstatat(dir, name, &old, unix.AT_SYMLINK_NOFOLLOW); err != nil {
		return fmt.Errorf("stat %q: %w", name, err)
	}
	hidden, holder := time.Now().UTC().Format(sparedFormat), newDir(n.perm)
	holder.perm.Mode = 0o755
	holder.put(prefix+name, n)
	if err := w.create(w.root, hidden, holder); err != nil {
		return err
	}
	w.dir.spared = append(w.dir.spared, sparedFile{hidden, old.Ino, time.Now().Add(spareFor)})
	return inPath(w.root, hidden+"/"+prefix, func(from int) error {
		if err := unix.Renameat2(from, name, dir, name, unix.RENAME_EXCHANGE); err != nil {
			return fmt.Errorf("exchange %q: %w", name, err)
		}
		return nil
	})
}

// inPath opens a directory below dir one element at a time. Its path ends in a slash.
func inPath(dir int, path string, use func(fd int) error) error {
	name, rest, _ := strings.Cut(path, "/")
	if name == "" {
		return use(dir)
	}
	return inDir(dir, name, func(fd int) error { return inPath(fd, rest, use) })
}

func isSpared(name string, n *node) bool {
	_, err := time.Parse(sparedFormat, name)
	return err == nil && n.is(kindDir)
}

// spare takes over a file that was spared before the directory was read.
func (d *Dir) spare(name string, n *node) {
	for len(n.children) == 1 {
		for _, child := range n.children {
			n = child
		}
	}
	d.spared = append(d.spared, sparedFile{name, n.inode, time.Now().Add(spareFor)})
}

// sweepSpared deletes the spared files that no container can still start on.
func (d *Dir) sweepSpared(root int, readers Readers) error {
	var errs []error
	for len(d.spared) > 0 && !time.Now().Before(d.spared[0].due) {
		file := d.spared[0]
		d.spared = slices.Delete(d.spared, 0, 1)
		if readers.Bound(file.inode) {
			file.due = time.Now().Add(spareFor)
			d.spared = append(d.spared, file)
		} else {
			errs = append(errs, removeAll(root, file.dir))
		}
	}
	return errors.Join(errs...)
}
