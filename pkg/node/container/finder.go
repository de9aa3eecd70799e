//go:build linux

// Package container finds the processes of this node's containers, and enters
// their namespaces. It reads only /proc, so it needs the node's PID namespace
// and no runtime's socket.
//
// A process belongs to the container that its cgroup names. That holds whichever
// PID namespace the container uses, and a container cannot choose it.
package container

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"
)

// ErrNotFound means that a container has no such process on this node: it has
// not started, it has ended, or it runs in a sandbox such as Kata or gVisor.
var ErrNotFound = errors.New("the container has no such process on this node")

const (
	// nameLength is how much of a process's name the kernel keeps.
	nameLength = 15
	// forkedWithoutExec is the kernel's PF_FORKNOEXEC.
	forkedWithoutExec = 0x40
	// restFactor keeps scans of /proc to a fifth of one processor, up to maxRest.
	restFactor = 4
	maxRest    = time.Second
)

// Finder looks up processes by container ID, with or without the runtime's
// prefix. It is safe for concurrent use. Lookups share their scans of /proc, and
// one that needs a scan can wait for it, so callers should keep what they find.
type Finder struct {
	proc procfs.FS
	home *home
	// outer are the IDs in the driver's own cgroups.
	outer []string

	scanning sync.Mutex
	rested   time.Time

	mu      sync.Mutex
	members map[string][]int
	// scanned is when the scan that gave members began.
	scanned time.Time
	// bound has the devices that Binding found in each container.
	bound map[string][]uint64
}

// NewFinder returns a Finder that has scanned nothing yet.
func NewFinder() (*Finder, error) {
	proc, err := procfs.NewDefaultFS()
	if err != nil {
		return nil, err
	}
	self, err := proc.Self()
	if err != nil {
		return nil, err
	}
	cgroups, err := self.Cgroups()
	if err != nil {
		return nil, fmt.Errorf("read the driver's own cgroups: %w", err)
	}
	home, err := openHome()
	if err != nil {
		return nil, err
	}
	return &Finder{proc: proc, home: home, outer: slices.Collect(idsIn(cgroups)), bound: map[string][]uint64{}}, nil
}

// First returns a container's first process, once the runtime has handed it over
// to the container's own program. The caller closes it.
func (f *Finder) First(id string) (*Process, error) {
	id = bareID(id)
	if p, err := f.first(id); !errors.Is(err, ErrNotFound) {
		return p, err
	}
	if err := f.scan(); err != nil {
		return nil, err
	}
	return f.first(id)
}

// KeptName is as much of a process's name as the kernel keeps.
func KeptName(name string) string { return name[:min(len(name), nameLength)] }

// Named returns a container's oldest process with a name, as ps and pgrep show
// it. It always scans. The caller closes the process.
func (f *Finder) Named(id, name string) (*Process, error) {
	id, name = bareID(id), KeptName(name)
	if err := f.scan(); err != nil {
		return nil, err
	}
	for _, stat := range f.oldestFirst(id) {
		if stat.Comm == name {
			return f.open(id, stat)
		}
	}
	return nil, ErrNotFound
}

// first goes by the last scan. Processes that the runtime starts later, for
// probes and "kubectl exec", are younger. Its helpers that are older have not
// left its own mount namespace.
func (f *Finder) first(id string) (*Process, error) {
	for _, stat := range f.oldestFirst(id) {
		if sameMounts(stat.PID, stat.PPID) {
			continue
		}
		if stat.Flags&forkedWithoutExec != 0 {
			break
		}
		return f.open(id, stat)
	}
	return nil, ErrNotFound
}

func sameMounts(pid, other int) bool {
	a, _ := os.Readlink(fmt.Sprintf("/proc/%d/ns/mnt", pid))
	b, _ := os.Readlink(fmt.Sprintf("/proc/%d/ns/mnt", other))
	return a == b
}

// oldestFirst describes the processes of the last scan that are still alive.
func (f *Finder) oldestFirst(id string) []procfs.ProcStat {
	f.mu.Lock()
	pids := f.members[id]
	f.mu.Unlock()
	var stats []procfs.ProcStat
	for _, pid := range pids {
		if proc, err := f.proc.Proc(pid); err == nil {
			if stat, err := proc.Stat(); err == nil && stat.State != "Z" {
				stats = append(stats, stat)
			}
		}
	}
	slices.SortFunc(stats, func(a, b procfs.ProcStat) int {
		return cmp.Or(cmp.Compare(a.Starttime, b.Starttime), cmp.Compare(a.PID, b.PID))
	})
	return stats
}

// open takes a handle and then checks whose it is, since the PID may have passed
// to another process since the scan.
func (f *Finder) open(id string, seen procfs.ProcStat) (*Process, error) {
	dir, err := os.Open(fmt.Sprint("/proc/", seen.PID))
	if err != nil {
		return nil, orNotFound(err)
	}
	p := &Process{ID: id, PID: seen.PID, Started: seen.Starttime, dir: dir, home: f.home}
	if proc, err := f.proc.Proc(p.PID); err == nil {
		if stat, err := proc.Stat(); err == nil && stat.Starttime == p.Started && f.ownerOf(proc) == id && p.Alive() {
			return p, nil
		}
	}
	p.Close()
	return nil, ErrNotFound
}

func (f *Finder) ownerOf(proc procfs.Proc) string {
	cgroups, _ := proc.Cgroups() // A process that has ended is in no container.
	return owner(cgroups, f.outer)
}

// scan returns after a scan that began later than the call.
func (f *Finder) scan() error {
	asked := time.Now()
	f.scanning.Lock()
	defer f.scanning.Unlock()
	if f.scanned.After(asked) {
		return nil
	}
	time.Sleep(time.Until(f.rested))

	began := time.Now()
	procs, err := f.proc.AllProcs()
	if err != nil {
		return fmt.Errorf("list processes: %w", err)
	}
	members := map[string][]int{}
	for _, proc := range procs {
		if id := f.ownerOf(proc); id != "" {
			id = strings.Clone(id) // It is part of a much longer string.
			members[id] = append(members[id], proc.PID)
		}
	}
	f.rested = time.Now().Add(min(restFactor*time.Since(began), maxRest))
	f.mu.Lock()
	defer f.mu.Unlock()
	f.members, f.scanned = members, began
	maps.DeleteFunc(f.bound, func(id string, _ []uint64) bool { return members[id] == nil })
	return nil
}

// orNotFound turns the errors of a process that has ended into ErrNotFound.
func orNotFound(err error) error {
	if errors.Is(err, unix.ENOENT) || errors.Is(err, unix.ESRCH) {
		return ErrNotFound
	}
	return err
}
