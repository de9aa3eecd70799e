//go:build linux

package atomicdir

import (
	"os"
	"slices"
	"strings"

	"github.com/keymount/keymount/pkg/content/tree"
)

// Stuck is a pin that keeps what it holds, because changing it would break a mount.
type Stuck struct {
	Path string
	// Kind is true if the tree wants a file for a directory, or the reverse.
	// Otherwise it wants other contents in a file that is a mount point, and
	// replacing that would detach what is mounted on it.
	Kind bool
}

// layOut decides what the directory must hold for t. The stable part that is
// on disk decides the kind of a pin.
func (d *Dir) layOut(t *tree.Tree, onDisk *node) *contents {
	files := &node{kind: kindDir, perm: t.DirPerm, children: make(map[string]*node, len(t.Files))}
	for _, f := range t.Files {
		files.put(f.Path, &node{kind: kindFile, perm: f.Perm, data: f.Data})
	}
	if !d.plain {
		onDisk = onDisk.children[liveDir]
	}
	var stuck []Stuck
	for _, pin := range t.Pins {
		n, old := files.find(pin.Path), onDisk.find(pin.Path)
		if n == nil {
			n = emptyPin(pin, t.DirPerm, old)
		}
		if otherKind := old.is(kindDir) && n.is(kindFile) || old.is(kindFile) && n.is(kindDir); otherKind ||
			old.is(kindFile) && !old.equal(n) && d.isMountPoint(pin.Path) {
			stuck, n = append(stuck, Stuck{pin.Path, otherKind}), old
		}
		n.pinned = true
		files.put(pin.Path, n)
	}
	if d.plain {
		return &contents{rootPerm: t.DirPerm, stable: files, stuck: stuck}
	}

	stable := newDir(t.DirPerm)
	for _, pin := range t.Pins {
		// A pin inside another has moved with it, and is no longer found.
		if n := files.find(pin.Path); n != nil {
			stable.put(liveDir+"/"+pin.Path, n)
			up := strings.Repeat("../", strings.Count(pin.Path, "/")+1)
			files.put(pin.Path, linkTo(up+liveDir+"/"+pin.Path))
		}
	}
	links := &node{kind: kindDir, children: make(map[string]*node, len(files.children))}
	for name := range files.children {
		links.children[name] = linkTo(dataLink + "/" + name)
	}
	return &contents{rootPerm: t.DirPerm, stable: stable, stuck: stuck, generation: files, links: links}
}

func (d *Dir) isMountPoint(path string) bool {
	_, found := slices.BinarySearchFunc(d.mountPoints, path, func(pin tree.Pin, path string) int { return strings.Compare(pin.Path, path) })
	return found
}

func emptyPin(pin tree.Pin, dirPerm tree.Perm, onDisk *node) *node {
	switch {
	case onDisk.is(kindFile):
		return &node{kind: kindFile, perm: onDisk.perm}
	case onDisk.is(kindDir), pin.Dir:
		return newDir(dirPerm)
	default:
		dirPerm.Mode &= 0o666
		return &node{kind: kindFile, perm: dirPerm}
	}
}

const (
	// InodeBytes is about what the kernel spends on an inode and its entry.
	InodeBytes = 1024
	// inlineLinkBytes is the size from which tmpfs gives a link a whole page.
	inlineLinkBytes = 128
)

// Footprint is an upper bound on the memory that one copy of t takes in a
// tmpfs, counting whole pages and inodes. A pinned file counts twice, since
// kubelet's bind of it keeps the version that its container started with.
func Footprint(t *tree.Tree) int64 {
	page := int64(os.Getpagesize())
	total := page
	previous := ""
	for _, f := range t.Files {
		total += (int64(len(f.Data))+page-1)/page*page + InodeBytes
		// Paths are sorted, so a directory is new unless the last path shares it.
		shared := 0
		for i := 0; i < min(len(f.Path), len(previous)) && f.Path[i] == previous[i]; i++ {
			if f.Path[i] == '/' {
				shared = i + 1
			}
		}
		total += int64(strings.Count(f.Path[shared:], "/")) * InodeBytes
		if top, _, _ := strings.Cut(f.Path, "/"); shared == 0 {
			total += InodeBytes
			if len(dataLink+"/")+len(top) >= inlineLinkBytes {
				total += page
			}
		}
		previous = f.Path
	}
	for _, pin := range t.Pins {
		total += 2*page + 2*int64(strings.Count(pin.Path, "/")+2)*InodeBytes
		if i, found := t.Find(pin.Path); found {
			total += int64(len(t.Files[i].Data)) / page * page
		}
	}
	return total
}
