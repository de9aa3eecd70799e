package harness

import (
	"bufio"
	"errors"
	"os"
	"os/exec"
	"slices"
	"sync"
)

// applicationScript uses only the shell's built-ins, since a container sees no
// program. A signal interrupts the last read; the end of input ends the loop.
const applicationScript = `
load() { read -r value <"$0"; echo "$value" >&3; interrupted=1; }
trap load HUP
echo
while read -r _ || [ "$interrupted" ]; do interrupted=; done`

// Application is a program that reads one file at each SIGHUP, and only then.
type Application struct {
	mu     sync.Mutex
	loaded []string
}

// StartApplication is Start, with an Application of the file as the container's process.
func (c *Container) StartApplication(file string) (*Application, error) {
	output, input, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	cmd := exec.Command("sh", "-c", applicationScript, file) //nolint:noctx // Stop ends it.
	cmd.SysProcAttr, cmd.ExtraFiles = c.Cmd.SysProcAttr, []*os.File{input}
	c.Cmd = cmd
	a := &Application{}
	go func() {
		defer output.Close()
		for lines := bufio.NewScanner(output); lines.Scan(); {
			a.mu.Lock()
			a.loaded = append(a.loaded, lines.Text())
			a.mu.Unlock()
		}
	}()
	return a, errors.Join(c.Start(), input.Close())
}

// Loaded returns the file's first line as it was at each signal so far.
func (a *Application) Loaded() []string {
	a.mu.Lock()
	defer a.mu.Unlock()
	return slices.Clone(a.loaded)
}
