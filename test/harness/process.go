package harness

import (
	"bufio"
	"bytes"
	"errors"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"time"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"
)

// Process is one run of the driver.
type Process struct {
	// Started is when it was executed.
	Started time.Time
	// Exited is closed once it has ended and all its output is written.
	Exited <-chan struct{}

	cmd *exec.Cmd
}

// Command is the driver binary with the arguments and an empty environment. It
// has the race detector if race is set and the calling program has it too.
func Command(race bool, args ...string) *exec.Cmd {
	cmd := exec.Command(filepath.Join(workDir(), binaryName(race && raceEnabled)), args...) //nolint:noctx // It outlives its caller's context.
	cmd.Env = []string{"GORACE=atexit_sleep_ms=0"}
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true, Pdeathsig: unix.SIGKILL}
	return cmd
}

// startProcess returns once the driver says that it is serving.
func startProcess(cmd *exec.Cmd, log io.Writer) (*Process, error) {
	output, input, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	cmd.Stdout, cmd.Stderr = input, input
	serving, exited := make(chan struct{}, 1), make(chan struct{})
	p := &Process{Started: time.Now(), Exited: exited, cmd: cmd}
	if err := errors.Join(cmd.Start(), input.Close()); err != nil {
		return nil, errors.Join(err, output.Close())
	}
	// The end of the output stands for the exit. A standing wait(2) would take
	// the stops that are meant for a tracer.
	go func() {
		defer close(exited)
		defer func() { _ = output.Close() }()
		for lines := bufio.NewScanner(io.TeeReader(output, log)); lines.Scan(); {
			if bytes.Contains(lines.Bytes(), []byte(`"Serving"`)) {
				serving <- struct{}{}
				break
			}
		}
		_, _ = io.Copy(log, output)
	}()

	select {
	case <-serving:
		return p, nil
	case <-exited:
		return nil, errors.Join(errors.New("the driver ended without serving"), cmd.Wait())
	case <-time.After(Patience):
		p.Kill()
		return nil, errors.New("the driver did not start serving")
	}
}

// PID is the process's ID, and that of its process group.
func (p *Process) PID() int { return p.cmd.Process.Pid }

// Stop sends SIGTERM and waits. It fails unless the driver exits with 0.
func (p *Process) Stop() error {
	if err := p.cmd.Process.Signal(unix.SIGTERM); err != nil {
		return err
	}
	select {
	case <-p.Exited:
		return p.cmd.Wait()
	case <-time.After(Patience):
		_ = p.cmd.Process.Signal(unix.SIGQUIT) // Puts the goroutines in the log.
		<-p.Exited
		return errors.Join(errors.New("the driver ignored SIGTERM"), p.cmd.Wait())
	}
}

// Kill sends SIGKILL and waits. The process may have ended already.
func (p *Process) Kill() {
	_ = p.cmd.Process.Kill()
	<-p.Exited
	_ = p.cmd.Wait()
}

// Usage is what a process holds.
type Usage struct {
	Resident, PeakResident uint64 // bytes
	Descriptors            int
	CPU                    time.Duration
}

// Usage reads the process's use of resources.
func (p *Process) Usage() (Usage, error) {
	proc, err := procfs.NewProc(p.PID())
	if err != nil {
		return Usage{}, err
	}
	status, statusErr := proc.NewStatus()
	stat, statErr := proc.Stat()
	descriptors, descriptorsErr := proc.FileDescriptorsLen()
	return Usage{status.VmRSS, status.VmHWM, descriptors, time.Duration(stat.CPUTime() * float64(time.Second))},
		errors.Join(statusErr, statErr, descriptorsErr)
}
