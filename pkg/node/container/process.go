//go:build linux

package container

import (
	"errors"
	"io"
	"os"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// Process is a handle on one process of a container. It never comes to mean
// another, even if the PID is reused, and it keeps no namespace alive. Once the
// process has ended, its methods return ErrNotFound.
type Process struct {
	// ID is the container's, without the runtime's prefix.
	ID  string
	PID int
	// Started is in clock ticks since the node's boot.
	Started uint64

	dir  *os.File // /proc/PID
	home *home
}

// Close releases the handle.
func (p *Process) Close() { _ = p.dir.Close() }

// Alive reports whether the process is still running.
func (p *Process) Alive() bool {
	return p.with(func(dir int) error { return unix.Fstatat(dir, "ns/mnt", &unix.Stat_t{}, 0) }) == nil
}

// Exists is cheaper than Alive, and stays true until the process's parent has seen it end.
func (p *Process) Exists() bool {
	return p.with(func(dir int) error { return unix.Fstatat(dir, "stat", &unix.Stat_t{}, 0) }) == nil
}

// Signal sends a signal to the process.
func (p *Process) Signal(signal unix.Signal) error {
	return p.with(func(dir int) error { return unix.PidfdSendSignal(dir, signal, nil, 0) })
}

// Status returns a field of the process's status file, such as "Name" or "SigCgt".
func (p *Process) Status(field string) (string, error) {
	fd, err := p.openFile("status")
	if err != nil {
		return "", err
	}
	file := os.NewFile(uintptr(fd), "status")
	defer file.Close()
	text, err := io.ReadAll(file)
	if err != nil {
		return "", orNotFound(err)
	}
	for line := range strings.Lines(string(text)) {
		if value, ok := strings.CutPrefix(line, field+":\t"); ok {
			return strings.TrimSuffix(value, "\n"), nil
		}
	}
	return "", errors.New("a process's status has no field " + strconv.Quote(field))
}

func (p *Process) openFile(name string) (fd int, err error) {
	err = p.with(func(dir int) (err error) {
		fd, err = unix.Openat(dir, name, unix.O_RDONLY|unix.O_CLOEXEC, 0)
		return err
	})
	// The kernel denies access to the namespaces of a process that has been reaped.
	if errors.Is(err, unix.EACCES) && !p.Exists() {
		return 0, ErrNotFound
	}
	return fd, err
}

// with lends the descriptor, which a concurrent Close cannot take away.
func (p *Process) with(use func(dir int) error) error {
	raw, err := p.dir.SyscallConn()
	if err != nil || raw.Control(func(dir uintptr) { err = use(int(dir)) }) != nil {
		return ErrNotFound
	}
	return orNotFound(err)
}
