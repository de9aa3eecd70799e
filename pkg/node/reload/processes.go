//go:build linux

package reload

import (
	"sync"

	"github.com/keymount/keymount/pkg/node/container"
)

// processKey is a container's oldest process of a name, or without a name its first.
type processKey struct{ containerID, name string }

// processes keeps handles on a pod's processes, since finding one takes a scan of the whole node.
type processes struct {
	finder *container.Finder

	mu     sync.Mutex
	kept   map[processKey]*container.Process
	closed bool
}

// get returns a handle that the caller must not close.
func (p *processes) get(key processKey) (found *container.Process, err error) {
	p.mu.Lock()
	old := p.kept[key]
	p.mu.Unlock()
	switch {
	case old != nil && key.matches(old):
		return old, nil
	case key.name == "":
		found, err = p.finder.First(key.containerID)
	default:
		found, err = p.finder.Named(key.containerID, key.name)
	}
	if err != nil {
		return nil, err
	}

	p.mu.Lock()
	defer p.mu.Unlock()
	switch current := p.kept[key]; {
	case p.closed:
		found.Close()
		return nil, container.ErrNotFound
	case current != nil && current != old:
		found.Close()
		return current, nil
	case current != nil:
		current.Close()
	case p.kept == nil:
		p.kept = map[processKey]*container.Process{}
	}
	p.kept[key] = found
	return found, nil
}

// matches is false once the process has ended, or has taken another name.
func (k processKey) matches(process *container.Process) bool {
	if k.name == "" {
		return process.Alive()
	}
	name, err := process.Status("Name")
	return err == nil && name == container.KeptName(k.name) && process.Alive()
}

func (p *processes) keepOnly(wanted map[processKey]bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for key, process := range p.kept {
		if !wanted[key] {
			process.Close()
			delete(p.kept, key)
		}
	}
}

// Close releases every handle, and any that a lookup under way finds.
func (p *processes) Close() {
	p.mu.Lock()
	p.closed = true
	p.mu.Unlock()
	p.keepOnly(nil)
}
