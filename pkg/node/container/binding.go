//go:build linux

package container

import (
	"io"
	"maps"
	"os"
	"slices"
	"strings"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"
)

// maxTableBytes is how much of a container's mount table Binding reads.
const maxTableBytes = 1 << 20

// Binding returns the IDs of the containers that have mounted a part of the tmpfs
// with this device number. It is for containers that their pod's status does not
// show yet. It always scans, and enters no container.
func (f *Finder) Binding(device uint64) ([]string, error) {
	if err := f.scan(); err != nil {
		return nil, err
	}
	f.mu.Lock()
	ids := slices.Collect(maps.Keys(f.members))
	f.mu.Unlock()
	return slices.DeleteFunc(ids, func(id string) bool { return !slices.Contains(f.boundIn(id), device) }), nil
}

// boundIn reads a container's mounts once, since it has them all when it starts.
func (f *Finder) boundIn(id string) []uint64 {
	f.mu.Lock()
	devices, known := f.bound[id]
	f.mu.Unlock()
	if known {
		return devices
	}
	p, err := f.first(id)
	if err != nil {
		return nil
	}
	defer p.Close()
	fd, err := p.openFile("mountinfo")
	if err != nil {
		return nil
	}
	table := os.NewFile(uintptr(fd), "mountinfo")
	defer table.Close()
	// A table that is cut short still gives the mounts before the cut.
	_, _ = mountinfo.GetMountsFromReader(io.LimitReader(table, maxTableBytes), func(m *mountinfo.Info) (skip, stop bool) {
		// An agent that mounts the node's files sees kubelet's own binds of every pod.
		if m.FSType == "tmpfs" && m.Root != "/" && !strings.Contains(m.Mountpoint, "/volume-subpaths/") {
			devices = append(devices, unix.Mkdev(uint32(m.Major), uint32(m.Minor)))
		}
		return true, false
	})
	f.mu.Lock()
	defer f.mu.Unlock()
	f.bound[id] = devices
	return devices
}
