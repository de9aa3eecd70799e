//go:build linux

package tmpfs

import (
	"errors"
	"os"
	"strings"

	"golang.org/x/sys/unix"
	mount "k8s.io/mount-utils"
)

// syscallMounter is mount-utils with system calls behind Mount and Unmount.
// The stock one runs mount(8) and umount(8), which takes a hundred times as
// long and needs those programs in the image.
type syscallMounter struct {
	*mount.Mounter
}

var _ mount.Interface = syscallMounter{}

// Mount implements mount.Interface.
func (syscallMounter) Mount(source, target, fstype string, options []string) error {
	var flags uintptr
	data := make([]string, 0, len(options))
	for _, option := range options {
		switch option {
		case "nosuid":
			flags |= unix.MS_NOSUID
		case "nodev":
			flags |= unix.MS_NODEV
		case "noatime":
			flags |= unix.MS_NOATIME
		case "remount":
			flags |= unix.MS_REMOUNT
		default:
			data = append(data, option)
		}
	}
	if err := unix.Mount(source, target, fstype, flags, strings.Join(data, ",")); err != nil {
		return &os.PathError{Op: "mount", Path: target, Err: err}
	}
	return nil
}

// Unmount implements mount.Interface. It detaches, so that a process on the
// node with a file open cannot keep a pod from being deleted.
func (syscallMounter) Unmount(target string) error {
	err := unix.Unmount(target, unix.MNT_DETACH|unix.UMOUNT_NOFOLLOW)
	if err != nil && !errors.Is(err, unix.EINVAL) {
		return &os.PathError{Op: "unmount", Path: target, Err: err}
	}
	return nil
}

// CanSafelySkipMountPointCheck implements mount.Interface: Unmount accepts a
// path that is not a mount point.
func (syscallMounter) CanSafelySkipMountPointCheck() bool { return true }
