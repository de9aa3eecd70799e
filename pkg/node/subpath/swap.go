//go:build linux

package subpath

import (
	"errors"
	"fmt"
	"os"
	"path"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/keymount/keymount/pkg/node/container"
)

// This file runs in a container's mount namespace. Every path there is resolved
// once, through no link, to a descriptor that is checked before it is used.

// moveMountBeneath is MOVE_MOUNT_BENEATH, from Linux 6.5.
const moveMountBeneath = 0x200

var errMoved = errors.New("the file has been moved, or something else is mounted over it")

// identity tells what is open at a descriptor.
type identity struct {
	device, inode, mountID uint64
	regular                bool
}

func identify(fd int) (identity, error) {
	var st unix.Statx_t
	// The file may belong to a server that the container runs, so that is not asked.
	if err := unix.Statx(fd, "", unix.AT_EMPTY_PATH|unix.AT_STATX_DONT_SYNC, unix.STATX_TYPE|unix.STATX_INO|unix.STATX_MNT_ID, &st); err != nil {
		return identity{}, os.NewSyscallError("statx", err)
	}
	return identity{unix.Mkdev(st.Dev_major, st.Dev_minor), st.Ino, st.Mnt_id, st.Mode&unix.S_IFMT == unix.S_IFREG}, nil
}

// openIf opens a path without following any link, and returns errMoved unless
// what it finds is wanted.
func openIf(dir int, at string, wanted func(identity) bool) (int, identity, error) {
	fd, err := unix.Openat2(dir, at, &unix.OpenHow{Flags: unix.O_PATH | unix.O_CLOEXEC, Resolve: unix.RESOLVE_NO_SYMLINKS})
	if errors.Is(err, unix.ENOENT) || errors.Is(err, unix.ENOTDIR) || errors.Is(err, unix.ELOOP) {
		return 0, identity{}, errMoved
	} else if err != nil {
		return 0, identity{}, os.NewSyscallError("openat2", err)
	}
	found, err := identify(fd)
	if err == nil && !wanted(found) {
		err = errMoved
	}
	if err != nil {
		_ = unix.Close(fd)
	}
	return fd, found, err
}

// swap makes a mount show another file, given as a detached mount. It puts that
// beneath the old one and then detaches the old one, so an open at any moment,
// even after a crash between the two, finds one whole file and never an older
// one than before.
func (m *mount) swap(ns container.Mounts, device uint64, next int) error {
	top, err := m.open(device)
	if err != nil {
		return err
	}
	defer unix.Close(top)
	if !m.interrupted {
		if err := restrict(ns, next, top); err != nil {
			return err
		}
		err := unix.MoveMount(next, "", top, "", unix.MOVE_MOUNT_F_EMPTY_PATH|unix.MOVE_MOUNT_T_EMPTY_PATH|moveMountBeneath)
		if errors.Is(err, unix.EINVAL) {
			err = m.propagateBeneath(ns, device, next)
		}
		if err != nil {
			return fmt.Errorf("mount the new file: %w", err)
		}
	}
	if err := unix.Unmount(fdPath(top), unix.MNT_DETACH); errors.Is(err, unix.EINVAL) {
		return errMoved
	} else if err != nil {
		return fmt.Errorf("detach the old file: %w", err)
	}
	return nil
}

func (m *mount) open(device uint64) (int, error) {
	fd, _, err := openIf(unix.AT_FDCWD, m.at, func(found identity) bool { return found.device == device && found.mountID == m.id })
	return fd, err
}

// fdPath names a descriptor through the driver's own /proc, which is the working directory.
func fdPath(fd int) string { return "thread-self/fd/" + strconv.Itoa(fd) }

// restrict makes a new mount read-only, and otherwise like the runtime's.
func restrict(ns container.Mounts, next, old int) error {
	var st unix.Statfs_t
	if err := unix.Fstatfs(old, &st); err != nil {
		return os.NewSyscallError("statfs", err)
	}
	attr := unix.MountAttr{Attr_set: unix.MOUNT_ATTR_RDONLY | unix.MOUNT_ATTR_NOSUID | unix.MOUNT_ATTR_NODEV, Propagation: unix.MS_PRIVATE}
	if st.Flags&unix.ST_NOEXEC != 0 {
		attr.Attr_set |= unix.MOUNT_ATTR_NOEXEC
	} else {
		attr.Attr_clr |= unix.MOUNT_ATTR_NOEXEC
	}
	// With hostUsers: false, the runtime maps owners into the pod's user namespace.
	if ns.Depth > 0 {
		attr.Attr_set, attr.Userns_fd = attr.Attr_set|unix.MOUNT_ATTR_IDMAP, uint64(ns.Users)
	}
	return os.NewSyscallError("mount_setattr", unix.MountSetattr(next, "", unix.AT_EMPTY_PATH, &attr))
}

// propagateBeneath is MOVE_MOUNT_BENEATH for kernels that lack it. A mount that
// arrives by propagation has always gone beneath what is already there. So this
// briefly shares the mount that holds the place, and mounts next on a bare copy.
func (m *mount) propagateBeneath(ns container.Mounts, device uint64, next int) (err error) {
	parent, err := parentOf(m.id)
	if err != nil {
		return err
	}
	inParent := func(found identity) bool { return found.mountID == uint64(parent.ID) }
	dir, _, err := openIf(unix.AT_FDCWD, path.Dir(m.at), inParent)
	if err != nil {
		return err
	}
	defer unix.Close(dir)
	if !strings.Contains(parent.Optional, "shared:") {
		root, _, openErr := openIf(unix.AT_FDCWD, parent.Mountpoint, inParent)
		if openErr != nil {
			return openErr
		}
		defer unix.Close(root)
		if err := setPropagation(root, unix.MS_SHARED); err != nil {
			return err
		}
		// Once its copy is gone, this makes it private or a slave, whichever it was.
		defer func() { err = errors.Join(err, setPropagation(root, unix.MS_SLAVE)) }()
	}
	if err := mountOnCopy(ns, dir, path.Base(m.at), next); err != nil {
		return err
	}
	// Detaching the old file without the new one in place would leave neither.
	if parent, err = parentOf(m.id); err == nil && (deviceOf(parent) != device || parent.Mountpoint != m.at) {
		err = errMoved
	}
	return err
}

func mountOnCopy(ns container.Mounts, dir int, name string, next int) error {
	bare, err := clone(dir)
	if err != nil {
		return err
	}
	defer unix.Close(bare)
	// These kernels mount only on what is attached somewhere.
	return ns.Apart(func() error {
		err := unix.MoveMount(bare, "", unix.AT_FDCWD, "/", unix.MOVE_MOUNT_F_EMPTY_PATH)
		if err == nil {
			err = unix.MoveMount(next, "", bare, name, unix.MOVE_MOUNT_F_EMPTY_PATH)
		}
		return os.NewSyscallError("move_mount", err)
	})
}

func setPropagation(root int, propagation uint64) error {
	return os.NewSyscallError("mount_setattr", unix.MountSetattr(root, "", unix.AT_EMPTY_PATH, &unix.MountAttr{Propagation: propagation}))
}

// clone returns a detached mount of what is open at fd, without the mounts on it.
func clone(fd int) (int, error) {
	tree, err := unix.OpenTree(fd, "", unix.OPEN_TREE_CLONE|unix.OPEN_TREE_CLOEXEC|unix.AT_EMPTY_PATH)
	return tree, os.NewSyscallError("open_tree", err)
}

// writable opens the file of a read-only mount through a mount that only the
// driver has, so that its watchers can be told when it is replaced.
func writable(fd int) (int, error) {
	tree, err := clone(fd)
	if err != nil {
		return 0, err
	}
	defer unix.Close(tree)
	if err := unix.MountSetattr(tree, "", unix.AT_EMPTY_PATH, &unix.MountAttr{Attr_clr: unix.MOUNT_ATTR_RDONLY}); err != nil {
		return 0, os.NewSyscallError("mount_setattr", err)
	}
	return unix.Open(fdPath(tree), unix.O_PATH|unix.O_CLOEXEC, 0)
}
