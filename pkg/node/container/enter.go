//go:build linux

package container

import (
	"errors"
	"fmt"
	"os"
	"runtime"
	"sync"

	"golang.org/x/sys/unix"
)

// home is where a thread returns to. Its descriptors last as long as the driver.
type home struct {
	mounts, network, workDir, proc int
	users                          uint64

	// entered has a channel for each container that a thread is in, closed when it leaves.
	entered sync.Map
}

func (h *home) takeTurn(id string) (leave func()) {
	mine := make(chan struct{})
	for {
		other, taken := h.entered.LoadOrStore(id, mine)
		if !taken {
			return func() {
				h.entered.Delete(id)
				close(mine)
			}
		}
		<-other.(chan struct{})
	}
}

func openHome() (*home, error) {
	var errs []error
	open := func(path string, flags int) int {
		fd, err := unix.Open(path, flags|unix.O_CLOEXEC, 0)
		errs = append(errs, os.NewSyscallError("open "+path, err))
		return fd
	}
	var users unix.Stat_t
	errs = append(errs, os.NewSyscallError("stat the user namespace", unix.Stat("/proc/self/ns/user", &users)))
	h := &home{
		mounts: open("/proc/self/ns/mnt", unix.O_RDONLY), network: open("/proc/self/ns/net", unix.O_RDONLY),
		workDir: open(".", unix.O_PATH), proc: open("/proc", unix.O_PATH), users: users.Ino,
	}
	return h, errors.Join(errs...)
}

// InNetwork calls work on a thread in the process's network namespace. A socket
// that work makes stays in that namespace. Goroutines that it starts do not run there.
func (p *Process) InNetwork(work func() error) error {
	namespace, err := p.openFile("ns/net")
	if err != nil {
		return err
	}
	defer unix.Close(namespace)
	return onOwnThread(func() error {
		if err := unix.Setns(namespace, unix.CLONE_NEWNET); err != nil {
			return fmt.Errorf("enter the network namespace: %w", err)
		}
		return work()
	}, func() error { return unix.Setns(p.home.network, unix.CLONE_NEWNET) })
}

// Mounts describes the mount namespace that InMounts has entered.
type Mounts struct {
	// Users is a descriptor of the user namespace that owns it.
	Users int
	// Depth is how far that lies below the driver's own. It is 0 for an ordinary
	// pod and 1 with hostUsers: false. Anything more is the container's own making.
	Depth int

	namespace, proc int
}

// Apart calls work in a private copy of the namespace, which is then discarded.
func (m Mounts) Apart(work func() error) error {
	if err := unix.Unshare(unix.CLONE_NEWNS); err != nil {
		return fmt.Errorf("copy the mount namespace: %w", err)
	}
	err := os.NewSyscallError("make the copied mounts private", unix.Mount("", "/", "", unix.MS_REC|unix.MS_PRIVATE, ""))
	if err == nil {
		err = work()
	}
	return errors.Join(err, enterMounts(m.namespace, m.proc))
}

// InMounts calls work on a thread in the process's mount namespace. There,
// absolute paths are the container's, and are as hostile as it is. Relative
// paths start at the driver's own /proc, so "thread-self/fd/3" can be trusted.
// Calls for one container take turns, so one that hangs holds a single thread.
func (p *Process) InMounts(work func(Mounts) error) error {
	defer p.home.takeTurn(p.ID)()
	namespace, err := p.openFile("ns/mnt")
	if err != nil {
		return err
	}
	defer unix.Close(namespace)
	mounts := Mounts{namespace: namespace, proc: p.home.proc}
	if mounts.Users, err = unix.IoctlRetInt(namespace, unix.NS_GET_USERNS); err != nil {
		return fmt.Errorf("find the mount namespace's owner: %w", err)
	}
	defer unix.Close(mounts.Users)
	if mounts.Depth, err = p.home.depth(mounts.Users); err != nil {
		return fmt.Errorf("find the mount namespace's owner: %w", err)
	}
	return onOwnThread(func() error {
		if err := enterMounts(namespace, p.home.proc); err != nil {
			return fmt.Errorf("enter the mount namespace: %w", err)
		}
		return work(mounts)
	}, func() error { return enterMounts(p.home.mounts, p.home.workDir) })
}

func (h *home) depth(users int) (int, error) {
	var st unix.Stat_t
	if err := unix.Fstat(users, &st); err != nil || st.Ino == h.users {
		return 0, err
	}
	parent, err := unix.IoctlRetInt(users, unix.NS_GET_PARENT)
	if err != nil {
		return 0, err
	}
	defer unix.Close(parent)
	depth, err := h.depth(parent)
	return depth + 1, err
}

func enterMounts(namespace, workDir int) error {
	// Threads share their root and working directory until told otherwise.
	if err := unix.Unshare(unix.CLONE_FS); err != nil {
		return err
	}
	if err := unix.Setns(namespace, unix.CLONE_NEWNS); err != nil {
		return err
	}
	return unix.Fchdir(workDir)
}

// onOwnThread calls work and then restore on a thread that runs nothing else
// meanwhile. The thread is used again only if restore succeeds.
func onOwnThread(work, restore func() error) error {
	done := make(chan error, 1)
	go func() {
		runtime.LockOSThread()
		if unix.Gettid() == unix.Getpid() {
			// The whole process reads /proc/self through its main thread.
			done <- onOwnThread(work, restore)
			runtime.UnlockOSThread()
			return
		}
		err := work()
		if restore() == nil {
			runtime.UnlockOSThread()
		}
		done <- err
	}()
	return <-done
}
