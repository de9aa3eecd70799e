//go:build linux

package subpath

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path"
	"slices"
	"strings"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"

	"github.com/keymount/keymount/pkg/node/atomicdir"
)

// A container that can mount things must not be able to fill the driver's memory.
const (
	maxTableBytes = 32 << 20
	// maxKeptBytes bounds the paths of the mounts that concern one volume.
	maxKeptBytes = 1 << 20
	// entryBytes is about what each of those costs besides.
	entryBytes = 64
)

var errTooManyMounts = errors.New("it has too many mounts")

// table is what a container has mounted of one volume.
type table struct {
	// name is the container's, if its mounts tell.
	name string
	// mounts are the topmost at each place.
	mounts []*mount
	// covered are the paths of the volume on which something else is mounted, once for each mount.
	covered []string
}

// mount shows a path of the volume, "" for its root, at a place in the container.
type mount struct {
	id       uint64
	path, at string
	// replaced is whether the volume had a newer file when the table was read.
	replaced bool
	// interrupted is whether a newer file is mounted beneath it.
	interrupted bool
}

// readTable must run in the container's mount namespace.
func readTable(device uint64, podUID string) (*table, error) {
	t := &table{}
	var ours, inside []*mountinfo.Info
	byID, size := map[int]*mountinfo.Info{}, 0
	err := eachMount(func(m *mountinfo.Info) (stop bool) {
		// Kubelet gives each container a termination log from a directory with its name.
		if _, rest, ok := strings.Cut(m.Root, "/"+podUID+"/containers/"); ok {
			t.name = strings.Clone(path.Dir(rest))
		}
		kept := &mountinfo.Info{ID: m.ID, Parent: m.Parent, Root: m.Root, Mountpoint: m.Mountpoint}
		if byID[m.Parent] != nil {
			inside, size = append(inside, kept), size+len(m.Mountpoint)+entryBytes
		}
		// A container that mounts the node's files also sees kubelet's own mounts.
		if deviceOf(m) == device && !strings.Contains(m.Mountpoint, "/"+podUID+"/volume") {
			ours, byID[m.ID], size = append(ours, kept), kept, size+len(m.Root)+len(m.Mountpoint)+entryBytes
		}
		return size > maxKeptBytes
	})
	if err != nil {
		return nil, err
	} else if size > maxKeptBytes {
		return nil, errTooManyMounts
	}
	for _, m := range inside {
		parent := byID[m.Parent]
		t.covered = append(t.covered, atomicdir.PathOf(path.Join(parent.Root, strings.TrimPrefix(m.Mountpoint, parent.Mountpoint))))
	}
	t.mounts = topmost(ours, byID)
	return t, nil
}

// topmost drops each mount that lies beneath another of the same path.
func topmost(ours []*mountinfo.Info, byID map[int]*mountinfo.Info) []*mount {
	var mounts []*mount
	beneath := map[uint64]bool{}
	for _, info := range ours {
		m := &mount{id: uint64(info.ID), path: strings.Clone(atomicdir.PathOf(info.Root)), at: strings.Clone(info.Mountpoint)}
		m.replaced = atomicdir.IsReplaced(info.Root)
		if parent := byID[info.Parent]; parent != nil && parent.Mountpoint == m.at && atomicdir.PathOf(parent.Root) == m.path {
			m.interrupted, beneath[uint64(parent.ID)] = true, true
		}
		mounts = append(mounts, m)
	}
	return slices.DeleteFunc(mounts, func(m *mount) bool { return beneath[m.id] })
}

// shows reports whether the container can open a file of the volume anywhere.
func (t *table) shows(file string) bool {
	places := 0
	for _, m := range t.mounts {
		if m.path == "" || strings.HasPrefix(file+"/", m.path+"/") {
			places++
		}
	}
	for _, covered := range t.covered {
		if covered == file {
			places--
		}
	}
	return places > 0
}

// parentOf returns the mount on which another is mounted.
func parentOf(id uint64) (*mountinfo.Info, error) {
	child, err := mountWithID(int(id))
	if err != nil {
		return nil, err
	}
	return mountWithID(child.Parent)
}

func mountWithID(id int) (found *mountinfo.Info, err error) {
	err = eachMount(func(m *mountinfo.Info) (stop bool) {
		if m.ID == id {
			found = m
		}
		return found != nil
	})
	if err == nil && found == nil {
		err = errMoved
	}
	return found, err
}

func eachMount(visit func(*mountinfo.Info) (stop bool)) error {
	file, err := os.Open("thread-self/mountinfo")
	if err != nil {
		return err
	}
	defer file.Close()
	limited := &io.LimitedReader{R: file, N: maxTableBytes}
	_, err = mountinfo.GetMountsFromReader(limited, func(m *mountinfo.Info) (skip, stop bool) {
		// The reader would go on past a line that is both skipped and the last.
		stop = visit(m)
		return !stop, stop
	})
	switch {
	case limited.N == 0:
		return errTooManyMounts
	case err != nil:
		return fmt.Errorf("read its mounts: %.200s", err.Error())
	}
	return nil
}

func deviceOf(m *mountinfo.Info) uint64 { return unix.Mkdev(uint32(m.Major), uint32(m.Minor)) }
