// Package tracer stops a running driver at one exact step of its work, with ptrace(2).
package tracer

import (
	"errors"
	"fmt"
	"os"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"sync"
	"unsafe"

	"golang.org/x/sys/unix"
)

// Trace follows the threads of a process that leads its process group.
type Trace struct {
	// Holding is closed once a thread is held.
	Holding chan struct{}

	pid, step int
	dir       string // writes elsewhere go to sockets and the log
	ended     chan error

	mu    sync.Mutex
	steps []string
}

// HoldAtStep holds the thread that enters the step-th system call from now that
// changes a filesystem or a namespace. That call never happens.
func HoldAtStep(pid int, dir string, step int) (*Trace, error) {
	tr := &Trace{Holding: make(chan struct{}), pid: pid, step: step, dir: dir, ended: make(chan error, 1)}
	attached := make(chan error)
	go func() {
		// Only the thread that attached may make further requests.
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		attached <- tr.attach()
		tr.ended <- tr.follow()
	}()
	return tr, <-attached
}

// Held names the call that is held, or returns "".
func (tr *Trace) Held() string {
	tr.mu.Lock()
	defer tr.mu.Unlock()
	if len(tr.steps) < tr.step {
		return ""
	}
	return tr.steps[tr.step-1]
}

// Passed reports whether the process has come to a call of that name.
func (tr *Trace) Passed(name string) bool {
	tr.mu.Lock()
	defer tr.mu.Unlock()
	return slices.Contains(tr.steps, name)
}

// Wait returns once the process has been killed.
func (tr *Trace) Wait() error { return <-tr.ended }

func (tr *Trace) attach() error {
	for seen := map[int]bool{}; ; {
		threads, err := os.ReadDir(fmt.Sprintf("/proc/%d/task", tr.pid))
		if err != nil {
			return err
		}
		before := len(seen)
		for _, thread := range threads {
			if tid, _ := strconv.Atoi(thread.Name()); !seen[tid] {
				seen[tid] = true
				_, _, errno := unix.Syscall6(unix.SYS_PTRACE, unix.PTRACE_SEIZE, uintptr(tid), 0, unix.PTRACE_O_TRACESYSGOOD|unix.PTRACE_O_TRACECLONE, 0, 0)
				// A new thread can be refused because it is traced already.
				if errno != 0 && tid == tr.pid {
					return os.NewSyscallError("ptrace", errno)
				}
				_ = unix.PtraceInterrupt(tid)
			}
		}
		if len(seen) == before {
			return nil
		}
	}
}

// follow resumes each thread that stops, until none is left.
func (tr *Trace) follow() error {
	for {
		var state unix.WaitStatus
		tid, err := unix.Wait4(-tr.pid, &state, unix.WALL, nil)
		switch {
		case errors.Is(err, unix.ECHILD):
			return nil
		case errors.Is(err, unix.EINTR), err == nil && !state.Stopped():
			continue
		case err != nil:
			return err
		}
		signal := state.StopSignal()
		if signal == unix.SIGTRAP|0x80 && tr.holds(tid) {
			close(tr.Holding)
			continue
		}
		if signal&^0x80 == unix.SIGTRAP {
			signal = 0 // The stop is ptrace's own.
		}
		_ = unix.PtraceSyscall(tid, int(signal)) // It fails for a thread that was just killed.
	}
}

// syscallInfo is the kernel's struct ptrace_syscall_info, as filled on entry.
type syscallInfo struct {
	op     uint8
	_      [23]byte
	number uint64
	args   [6]uint64
}

func (tr *Trace) holds(tid int) bool {
	var call syscallInfo
	_, _, errno := unix.Syscall6(unix.SYS_PTRACE, unix.PTRACE_GET_SYSCALL_INFO, uintptr(tid), unsafe.Sizeof(call), uintptr(unsafe.Pointer(&call)), 0, 0)
	if errno != 0 || call.op != unix.PTRACE_SYSCALL_INFO_ENTRY {
		return false
	}
	name := tr.mutation(call)
	if name == "" {
		return false
	}
	tr.mu.Lock()
	defer tr.mu.Unlock()
	tr.steps = append(tr.steps, name)
	return len(tr.steps) == tr.step
}

// mutation names the call if it can change a filesystem, or signals an application.
func (tr *Trace) mutation(call syscallInfo) string {
	switch call.number {
	case unix.SYS_WRITE, unix.SYS_PWRITE64, unix.SYS_WRITEV:
		if path, _ := os.Readlink(fmt.Sprintf("/proc/%d/fd/%d", tr.pid, call.args[0])); strings.HasPrefix(path, tr.dir+"/") {
			return "write"
		}
	case unix.SYS_UNSHARE:
		if call.args[0]&unix.CLONE_NEWNS != 0 {
			return "unshare"
		}
	case unix.SYS_PIDFD_SEND_SIGNAL:
		if call.args[1] != 0 {
			return "signal"
		}
	case unix.SYS_OPENAT:
		if call.args[2]&(unix.O_CREAT|unix.O_TRUNC) != 0 {
			return "create"
		}
	}
	return map[uint64]string{
		unix.SYS_MKDIRAT: "mkdir", unix.SYS_UNLINKAT: "unlink", unix.SYS_SYMLINKAT: "symlink", unix.SYS_LINKAT: "link",
		unix.SYS_RENAMEAT: "rename", unix.SYS_RENAMEAT2: "rename", unix.SYS_FTRUNCATE: "truncate", unix.SYS_FALLOCATE: "allocate",
		unix.SYS_FCHMOD: "chmod", unix.SYS_FCHMODAT: "chmod", unix.SYS_FCHOWN: "chown", unix.SYS_FCHOWNAT: "chown",
		unix.SYS_MOUNT: "mount", unix.SYS_MOVE_MOUNT: "mount", unix.SYS_UMOUNT2: "unmount",
		unix.SYS_SETNS: "enter", unix.SYS_MOUNT_SETATTR: "setattr", unix.SYS_UTIMENSAT: "touch",
	}[call.number]
}
