//go:build linux

// Package tmpfs mounts, finds, resizes and unmounts the driver's tmpfs mounts.
package tmpfs

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"regexp"
	"strconv"
	"sync/atomic"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"
	mount "k8s.io/mount-utils"
)

var (
	// ErrNotMounted means that a path holds no mount, or no longer the same one.
	ErrNotMounted = errors.New("not mounted")
	// ErrForeign means that a path holds a mount that the driver did not make.
	ErrForeign = errors.New("something else is mounted there")

	seLinuxContext = regexp.MustCompile(`^\w+:\w+:\w+(:[\w.,:-]+)?$`)
)

// Mounter makes mounts that carry its name as their source.
type Mounter struct {
	name      string
	label     []string
	mounter   mount.Interface
	swappable atomic.Bool
}

// NewMounter returns a Mounter whose mounts get an SELinux context, if one is given.
func NewMounter(name, context string) (*Mounter, error) {
	m := &Mounter{name: name, mounter: syscallMounter{&mount.Mounter{}}}
	if context != "" {
		if !seLinuxContext.MatchString(context) {
			return nil, fmt.Errorf("%q is not an SELinux context such as system_u:object_r:container_file_t:s0", context)
		}
		m.label = []string{`context="` + context + `"`}
	}
	return m, nil
}

// WithoutContext returns a Mounter like m whose mounts keep the default context.
func (m *Mounter) WithoutContext() *Mounter {
	return &Mounter{name: m.name, mounter: m.mounter}
}

// Mount is one mounted tmpfs. It holds no descriptor.
type Mount struct {
	mounter *Mounter
	path    string
	device  uint64
}

// Mount creates the directory if needed and mounts a tmpfs of size bytes on it.
// A size of 0 leaves the kernel's default.
func (m *Mounter) Mount(path string, size int64, mode uint32) (*Mount, error) {
	if err := os.Mkdir(path, 0o750); errors.Is(err, fs.ErrExist) {
		if info, err := os.Lstat(path); err != nil || !info.IsDir() {
			return nil, fmt.Errorf("%s exists and is not a directory", path)
		}
	} else if err != nil {
		return nil, err
	}
	options := append([]string{"mode=" + strconv.FormatUint(uint64(mode), 8)}, m.label...)
	swappable, err := m.mount(path, size, options)
	if err != nil {
		return nil, errors.Join(err, os.Remove(path))
	}
	m.swappable.Store(swappable)
	return m.at(path)
}

// mount adds noswap, unless the kernel refuses it: before Linux 6.4, or in a
// user namespace.
func (m *Mounter) mount(path string, size int64, options []string) (swappable bool, err error) {
	options = append(options, "nosuid", "nodev", "noatime")
	if size > 0 {
		options = append(options, "size="+strconv.FormatInt(size, 10))
	}
	if !m.swappable.Load() {
		if err := m.mounter.Mount(m.name, path, "tmpfs", append(options, "noswap")); !errors.Is(err, unix.EINVAL) {
			return false, err
		}
	}
	return true, m.mounter.Mount(m.name, path, "tmpfs", options)
}

func (m *Mounter) at(path string) (*Mount, error) {
	var st unix.Stat_t
	if err := unix.Lstat(path, &st); err != nil {
		return nil, &os.PathError{Op: "stat", Path: path, Err: err}
	}
	return &Mount{mounter: m, path: path, device: st.Dev}, nil
}

// Table is the Mounter's mounts at one moment, by device.
type Table struct {
	mounter *Mounter
	paths   map[uint64][]string
}

// Table reads the mount table, which takes time in proportion to its length.
func (m *Mounter) Table() (*Table, error) {
	mounts, err := mountinfo.GetMounts(func(info *mountinfo.Info) (skip, stop bool) {
		return info.FSType != "tmpfs" || info.Source != m.name || info.Root != "/", false
	})
	if err != nil {
		return nil, fmt.Errorf("read the mount table: %w", err)
	}
	t := &Table{m, make(map[uint64][]string, len(mounts))}
	for _, info := range mounts {
		device := unix.Mkdev(uint32(info.Major), uint32(info.Minor))
		t.paths[device] = append(t.paths[device], info.Mountpoint)
	}
	return t, nil
}

// Paths returns every mount point in the table.
func (t *Table) Paths() []string {
	var all []string
	for _, paths := range t.paths {
		all = append(all, paths...)
	}
	return all
}

// Find returns the mount at path, or ErrNotMounted or ErrForeign. A mount that
// an earlier driver made noexec gets the flags of a new one.
func (t *Table) Find(path string) (*Mount, error) {
	return t.mounter.find(path, func() (*Table, error) { return t, nil })
}

// Find is Table.Find, but reads the mount table only if path is a mount point.
func (m *Mounter) Find(path string) (*Mount, error) {
	return m.find(path, m.Table)
}

func (m *Mounter) find(path string, table func() (*Table, error)) (*Mount, error) {
	// The mount point check follows links, which are never mounts of ours.
	if info, err := os.Lstat(path); errors.Is(err, fs.ErrNotExist) || err == nil && !info.IsDir() {
		return nil, ErrNotMounted
	}
	if mounted, err := m.mounter.IsMountPoint(path); err != nil {
		return nil, err
	} else if !mounted {
		return nil, ErrNotMounted
	}
	found, err := m.at(path)
	if err != nil {
		return nil, err
	}
	t, err := table()
	if err != nil {
		return nil, err
	}
	if t.paths[found.device] == nil {
		return nil, fmt.Errorf("%s: %w", path, ErrForeign)
	}
	var st unix.Statfs_t
	if unix.Statfs(path, &st) == nil && st.Flags&unix.ST_NOEXEC != 0 {
		_ = found.Resize(0) // If this fails, the mount still serves as it did.
	}
	return found, nil
}

// Path returns the mount point.
func (m *Mount) Path() string { return m.path }

// Device returns the device number of the mount's files.
func (m *Mount) Device() uint64 { return m.device }

// With calls use with a descriptor of the root. It returns ErrNotMounted rather
// than let anything be written to the directory underneath.
func (m *Mount) With(use func(root int) error) error {
	root, err := unix.Open(m.path, unix.O_RDONLY|unix.O_DIRECTORY|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
	if errors.Is(err, unix.ENOENT) || errors.Is(err, unix.ENOTDIR) {
		return ErrNotMounted
	} else if err != nil {
		return &os.PathError{Op: "open", Path: m.path, Err: err}
	}
	defer unix.Close(root)
	var st unix.Stat_t
	if err := unix.Fstat(root, &st); err != nil {
		return &os.PathError{Op: "stat", Path: m.path, Err: err}
	}
	if st.Dev != m.device {
		return ErrNotMounted
	}
	return use(root)
}

// Usage is how full a mount is. Used counts deleted files that are still open.
type Usage struct {
	Size, Used         int64
	Inodes, InodesUsed int64
}

// UsageOf measures the mount open at root.
func UsageOf(root int) (Usage, error) {
	var st unix.Statfs_t
	if err := unix.Fstatfs(root, &st); err != nil {
		return Usage{}, fmt.Errorf("statfs: %w", err)
	}
	return Usage{
		Size: int64(st.Blocks) * st.Bsize, Used: int64(st.Blocks-st.Bfree) * st.Bsize,
		Inodes: int64(st.Files), InodesUsed: int64(st.Files - st.Ffree),
	}, nil
}

// Resize remounts with another size limit, or with the same if size is 0.
func (m *Mount) Resize(size int64) error {
	_, err := m.mounter.mount(m.path, size, []string{"remount"})
	return err
}

// Remove unmounts whatever is at path and removes the directory. It fails with
// ENOTEMPTY or ENOTDIR rather than delete anything else.
func (m *Mounter) Remove(path string) error {
	switch info, err := os.Lstat(path); {
	case errors.Is(err, fs.ErrNotExist):
		return nil
	case err == nil && !info.IsDir():
		return &os.PathError{Op: "remove", Path: path, Err: unix.ENOTDIR}
	}
	return mount.CleanupMountPoint(path, m.mounter, false)
}
