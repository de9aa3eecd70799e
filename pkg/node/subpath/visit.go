//go:build linux

package subpath

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strconv"

	"golang.org/x/sys/unix"

	"github.com/keymount/keymount/pkg/node/container"
)

// rounds is enough to finish an interrupted swap, find a file that has moved,
// and replace it.
const rounds = 3

var (
	// errOutdated is the outcome of a visit that found old files and was only to look.
	errOutdated = errors.New("its file is being replaced")
	// errNoMount is a container that has the volume only as a copy, if at all.
	errNoMount = errors.New("it does not mount the node's own files")
	// errNested guards the read-only flag, which a user namespace's owner could clear.
	errNested = errors.New("its first process has made a user namespace of its own")
)

// visitor does all the work in one container. Only one goroutine has it at a time.
type visitor struct {
	*Config
	id      string
	process *container.Process
	// table is nil until the mounts have been read, and after any error.
	table *table
	files []*file
}

// file is a mounted subPath file.
type file struct {
	*mount
	// inode is zero if the file is out of reach. Otherwise handle is open on it.
	inode  uint64
	handle int
}

// errand is what one visit is to do.
type errand struct {
	replace bool
	// maxDepth is the Depth of the mount namespace that the pod's spec asks for.
	maxDepth int
	// binds returns kubelet's binds of a file, for this container.
	binds func(path string) []string
}

// visit makes the container's files those of the volume.
func (v *visitor) visit(e errand) (err error) {
	if v.process == nil {
		if v.process, err = v.Finder.First(v.id); err != nil {
			return err
		}
	}
	if slices.ContainsFunc(v.files, func(f *file) bool { return f.inode == 0 }) {
		v.forget()
	}
	var old []file
	defer func() { tellWatchers(old, e.binds) }()
	for range rounds {
		if v.table == nil {
			if err := v.process.InMounts(v.read); err != nil {
				return err
			}
		}
		var swapped []file
		swapped, err = v.replaceOutdated(e)
		old = append(old, swapped...)
		// A later update can delete the new file before it is mounted.
		if !errors.Is(err, errMoved) && !errors.Is(err, unix.ENOENT) {
			break
		}
	}
	return err
}

func (v *visitor) read(container.Mounts) error {
	v.forget()
	t, err := readTable(v.Device, v.PodUID)
	if err != nil {
		return err
	} else if len(t.mounts) == 0 {
		return errNoMount
	}
	for _, m := range t.mounts {
		if _, pinned := slices.BinarySearch(v.SubPaths, m.path); pinned {
			v.files = append(v.files, v.take(m))
		}
	}
	v.table = t
	return nil
}

// take leaves the inode unknown for a mount that it cannot open. That matters only
// once the file is outdated, and the attempt to replace it then gives the reason.
func (v *visitor) take(m *mount) *file {
	f := &file{mount: m}
	if top, err := m.open(v.Device); err == nil {
		defer unix.Close(top)
		if found, err := identify(top); err == nil {
			if f.handle, err = writable(top); err == nil {
				f.inode = found.inode
			}
		}
	}
	return f
}

// replacement is an outdated file and the volume's current one.
type replacement struct {
	*file
	next file
	// tree is a detached mount of next.
	tree int
}

// replaceOutdated returns the files that the container no longer shows.
func (v *visitor) replaceOutdated(e errand) (old []file, err error) {
	var due []*replacement
	defer func() {
		for _, r := range due {
			r.next.close()
			_ = unix.Close(r.tree)
		}
	}()
	if len(v.files) == 0 {
		return nil, nil
	}
	// A mount can be cloned only in its own namespace.
	err = v.WithRoot(func(root int) error {
		for _, f := range v.files {
			if r, err := v.prepare(root, f, e); err != nil {
				return err
			} else if r != nil {
				due = append(due, r)
			}
		}
		return nil
	})
	if err != nil || len(due) == 0 {
		return nil, err
	}
	err = v.process.InMounts(func(ns container.Mounts) (failed error) {
		if ns.Depth > e.maxDepth {
			return errNested
		}
		for _, r := range due {
			err := r.swap(ns, v.Device, r.tree)
			if err == nil {
				old = append(old, *r.file)
				err = r.confirm(v.Device)
			}
			if err != nil {
				failed = cmp.Or(failed, fmt.Errorf("at %.200q, %w", r.at, err))
			}
		}
		return failed
	})
	if err != nil {
		v.forget()
	}
	return old, err
}

// prepare returns nil for a file that is current, and for a directory.
func (v *visitor) prepare(root int, f *file, e errand) (*replacement, error) {
	handle, current, err := openIf(root, v.Location(f.path), func(found identity) bool { return found.device == v.Device })
	if err != nil {
		return nil, fmt.Errorf("open %q in the volume: %w", f.path, err)
	}
	r := &replacement{file: f, next: file{f.mount, current.inode, handle}}
	switch {
	case !current.regular, current.inode == f.inode && !f.interrupted, f.inode == 0 && !f.replaced:
	case !e.replace:
		err = errOutdated
	default:
		if r.tree, err = clone(handle); err == nil {
			return r, nil
		}
	}
	r.next.close()
	return nil, err
}

// confirm checks that the container now shows the new file, and takes that as its own.
func (r *replacement) confirm(device uint64) error {
	*r.file, r.next = r.next, file{}
	top, found, err := openIf(unix.AT_FDCWD, r.at, func(found identity) bool { return found.device == device && found.inode == r.inode })
	if err != nil {
		return err
	}
	r.id, r.interrupted = found.mountID, false
	return unix.Close(top)
}

// tellWatchers sends the events of a write, and writes nothing. It does so on the
// files that were just replaced, and on those that the container started with,
// for a program that watches a path only once.
func tellWatchers(old []file, binds func(path string) []string) {
	var st unix.Stat_t
	for _, f := range old {
		for _, bind := range binds(f.path) {
			if unix.Lstat(bind, &st) == nil && st.Mode&unix.S_IFMT == unix.S_IFREG && st.Ino != f.inode {
				touch(bind, st.Mtim)
			}
		}
		if f.inode != 0 && unix.Fstat(f.handle, &st) == nil {
			touch("/proc/self/fd/"+strconv.Itoa(f.handle), st.Mtim)
		}
		f.close()
	}
}

// touch causes IN_MODIFY, by giving a file the time that it has, and IN_CLOSE_WRITE.
func touch(path string, modified unix.Timespec) {
	times := []unix.Timespec{{Nsec: unix.UTIME_OMIT}, modified}
	fd, err := unix.Open(path, unix.O_WRONLY|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
	if err != nil {
		// It is a program that is running, or a reader has a lease on it.
		_ = unix.UtimesNano(path, times)
		return
	}
	_ = unix.UtimesNanoAt(fd, "", times, unix.AT_EMPTY_PATH)
	_ = unix.Close(fd)
}

func (f *file) close() {
	if f.inode != 0 {
		_ = unix.Close(f.handle)
		f.inode = 0
	}
}

// forget makes the next visit read the container's mounts again.
func (v *visitor) forget() {
	for _, f := range v.files {
		f.close()
	}
	v.table, v.files = nil, nil
}

func (v *visitor) close() {
	v.forget()
	if v.process != nil {
		v.process.Close()
	}
}
