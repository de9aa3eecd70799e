package integration

import (
	"errors"
	"fmt"
	"os"
	"runtime"
	"strconv"
	"strings"
	"unsafe"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
)

// tracer follows the driver's threads with ptrace(2) and kills it on entering
// one system call that changes a filesystem. That call does not happen.
type tracer struct {
	pid       int
	dir       string // writes elsewhere go to sockets and the log
	remaining int
	// victim names the call at which the driver was killed, if it was.
	victim string
}

// killAtStep arms a tracer for the driver's step-th mutating call from now. The
// function that it returns kills the driver if the tracer has not, and then
// gives the tracer's victim.
func (n *node) killAtStep(step int) (finish func() string) {
	n.t.Helper()
	tr := &tracer{pid: n.Driver.PID(), dir: n.Dir, remaining: step}
	result := make(chan error, 1)
	go func() {
		// Only the thread that attached may make further requests.
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		result <- tr.attach()
		result <- tr.follow()
	}()
	require.NoError(n.t, <-result)
	return func() string {
		n.Kill()
		require.NoError(n.t, <-result)
		return tr.victim
	}
}

func (tr *tracer) attach() error {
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
func (tr *tracer) follow() error {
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
		if signal == unix.SIGTRAP|0x80 {
			tr.inspect(tid)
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

func (tr *tracer) inspect(tid int) {
	var call syscallInfo
	_, _, errno := unix.Syscall6(unix.SYS_PTRACE, unix.PTRACE_GET_SYSCALL_INFO, uintptr(tid), unsafe.Sizeof(call), uintptr(unsafe.Pointer(&call)), 0, 0)
	if errno != 0 || call.op != unix.PTRACE_SYSCALL_INFO_ENTRY {
		return
	}
	if name := tr.mutation(call); name != "" {
		if tr.remaining--; tr.remaining == 0 {
			tr.victim = name
			_ = unix.Kill(tr.pid, unix.SIGKILL)
		}
	}
}

// mutation names the call if it can change a filesystem.
func (tr *tracer) mutation(call syscallInfo) string {
	switch call.number {
	case unix.SYS_WRITE, unix.SYS_PWRITE64, unix.SYS_WRITEV:
		if path, _ := os.Readlink(fmt.Sprintf("/proc/%d/fd/%d", tr.pid, call.args[0])); strings.HasPrefix(path, tr.dir+"/") {
			return "write"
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
