// Package harness runs the real driver binary on Linux with nothing but Go. It
// stands in for kubelet, takes objects from package fakeapi, and keeps its
// mounts and ports in namespaces that vanish with the process.
package harness

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"slices"
	"syscall"

	"golang.org/x/sys/unix"
)

// workDirVariable tells the re-executed program that it is inside the
// namespaces, and where the driver was built.
const workDirVariable = "KEYMOUNT_HARNESS_DIR"

const driverPackage = "github.com/keymount/keymount/cmd/keymount-driver"

// Isolate builds the driver, runs this program again in private mount and
// network namespaces, calls run there, and returns its exit code. A user other
// than root also gets a user namespace, in which it is root.
func Isolate(run func() int) int { return isolate(run, slices.Compact([]bool{false, raceEnabled})) }

// IsolateMounts is Isolate for a test that mounts, and runs no driver.
func IsolateMounts(run func() int) int { return isolate(run, nil) }

// isolate builds a driver for each of races, with the race detector if that is true.
func isolate(run func() int, races []bool) int {
	var err error
	if os.Getenv(workDirVariable) == "" {
		err = reexec(races)
	} else if err = prepareNamespaces(); err == nil {
		return run()
	}
	if exit, ok := err.(*exec.ExitError); ok { //nolint:errorlint // Only the program's own exit is passed on bare.
		return exit.ExitCode()
	} else if err != nil {
		fmt.Fprintln(os.Stderr, err)
		return 1
	}
	return 0
}

// ID returns id if files can have that owner, and otherwise 0: the user
// namespace of an unprivileged run holds a single user and group.
func ID(id int) int {
	if errors.Is(os.Chown(filepath.Join(workDir(), "owner"), id, id), unix.EINVAL) {
		return 0
	}
	return id
}

func workDir() string { return os.Getenv(workDirVariable) }

func binaryName(race bool) string {
	if race {
		return "keymount-driver-race"
	}
	return "keymount-driver"
}

func reexec(races []bool) error {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, unix.SIGTERM)
	defer stop()
	dir, err := os.MkdirTemp("", "km") // Short, for the length of socket paths.
	if err != nil {
		return err
	}
	defer func() { _ = os.RemoveAll(dir) }()
	if err := os.WriteFile(filepath.Join(dir, "owner"), nil, 0o600); err != nil {
		return err
	}
	for _, race := range races {
		build := exec.CommandContext(ctx, "go", "build", fmt.Sprint("-race=", race), "-o", filepath.Join(dir, binaryName(race)), driverPackage)
		if !race {
			build.Env = append(os.Environ(), "CGO_ENABLED=0") // As it is released.
		}
		if output, err := build.CombinedOutput(); err != nil {
			return fmt.Errorf("building the driver: %w\n%s", err, output)
		}
	}

	self := exec.CommandContext(ctx, "/proc/self/exe", os.Args[1:]...)
	self.Env = append(os.Environ(), workDirVariable+"="+dir)
	self.Stdout, self.Stderr = os.Stdout, os.Stderr
	self.SysProcAttr = &syscall.SysProcAttr{Cloneflags: unix.CLONE_NEWNS | unix.CLONE_NEWNET, Pdeathsig: unix.SIGKILL}
	if os.Geteuid() != 0 {
		self.SysProcAttr.Cloneflags |= unix.CLONE_NEWUSER
		self.SysProcAttr.UidMappings = []syscall.SysProcIDMap{{HostID: os.Geteuid(), Size: 1}}
		self.SysProcAttr.GidMappings = []syscall.SysProcIDMap{{HostID: os.Getegid(), Size: 1}}
	}
	if err := self.Start(); err != nil {
		return fmt.Errorf("creating namespaces, which takes root or unprivileged user namespaces: %w", err)
	}
	return self.Wait()
}

func prepareNamespaces() error {
	// First cut the ties to the host's mounts, then share again, as on a node.
	for _, propagation := range []uintptr{unix.MS_PRIVATE, unix.MS_SHARED} {
		if err := unix.Mount("", "/", "", unix.MS_REC|propagation, ""); err != nil {
			return fmt.Errorf("setting mount propagation, which takes root or unprivileged user namespaces: %w", err)
		}
	}
	return LoopbackUp()
}

// LoopbackUp brings up the loopback interface of the calling thread's network namespace.
func LoopbackUp() error {
	socket, err := unix.Socket(unix.AF_INET, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer func() { _ = unix.Close(socket) }()
	loopback, err := unix.NewIfreq("lo")
	if err != nil {
		return err
	}
	loopback.SetUint16(unix.IFF_UP)
	return os.NewSyscallError("bringing up the loopback interface", unix.IoctlIfreq(socket, unix.SIOCSIFFLAGS, loopback))
}
