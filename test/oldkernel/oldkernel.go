// Package oldkernel makes Linux answer as it did before 6.5, so that tests can
// send the driver down the path that it takes on Ubuntu 22.04 and RHEL 9.
package oldkernel

import (
	"os"
	"runtime"
	"unsafe"

	"golang.org/x/sys/unix"
)

// Imitate makes move_mount(2) refuse MOVE_MOUNT_BENEATH, for the calling
// goroutine and the programs that it starts. That goroutine keeps its thread.
func Imitate() error {
	const (
		beneath = 0x200
		// Offsets in struct seccomp_data, on a little-endian machine.
		number, fifthArgument = 0, 16 + 4*8
	)
	filter := []unix.SockFilter{
		{Code: unix.BPF_LD | unix.BPF_W | unix.BPF_ABS, K: number},
		{Code: unix.BPF_JMP | unix.BPF_JEQ | unix.BPF_K, K: unix.SYS_MOVE_MOUNT, Jf: 3},
		{Code: unix.BPF_LD | unix.BPF_W | unix.BPF_ABS, K: fifthArgument},
		{Code: unix.BPF_JMP | unix.BPF_JSET | unix.BPF_K, K: beneath, Jf: 1},
		{Code: unix.BPF_RET | unix.BPF_K, K: unix.SECCOMP_RET_ERRNO | uint32(unix.EINVAL)},
		{Code: unix.BPF_RET | unix.BPF_K, K: unix.SECCOMP_RET_ALLOW},
	}
	runtime.LockOSThread()
	program := unix.SockFprog{Len: uint16(len(filter)), Filter: &filter[0]}
	if _, _, errno := unix.Syscall(unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER, 0, uintptr(unsafe.Pointer(&program))); errno != 0 {
		return os.NewSyscallError("seccomp", errno)
	}
	return nil
}
