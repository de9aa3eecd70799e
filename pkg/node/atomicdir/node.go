//go:build linux

package atomicdir

import (
	"bytes"
	"strings"

	"github.com/keymount/keymount/pkg/content/tree"
)

type kind uint8

const (
	kindFile kind = iota
	kindDir
	kindLink
	// kindOther is anything that this package never writes, such as a FIFO.
	kindOther
)

// node is a directory entry, as found on disk or as wanted there.
type node struct {
	kind     kind
	pinned   bool
	perm     tree.Perm        // files and directories
	data     []byte           // files
	inode    uint64           // files found on disk
	target   string           // links
	children map[string]*node // directories
}

func newDir(perm tree.Perm) *node {
	return &node{kind: kindDir, perm: perm, children: map[string]*node{}}
}

func linkTo(target string) *node {
	return &node{kind: kindLink, target: target}
}

func (n *node) is(k kind) bool { return n != nil && n.kind == k }

func (n *node) equal(other *node) bool {
	if n == other {
		return true
	}
	if n == nil || other == nil || n.kind != other.kind || n.perm != other.perm || n.target != other.target ||
		len(n.children) != len(other.children) || !bytes.Equal(n.data, other.data) {
		return false
	}
	for name, child := range n.children {
		if !child.equal(other.children[name]) {
			return false
		}
	}
	return true
}

// find returns the node at a path below n, or nil.
func (n *node) find(path string) *node {
	for name := range strings.SplitSeq(path, "/") {
		if n == nil {
			break
		}
		n = n.children[name]
	}
	return n
}

// put sets the node at a path below n. Missing parents get n's owner and mode.
func (n *node) put(path string, child *node) {
	for {
		name, rest, nested := strings.Cut(path, "/")
		if !nested {
			n.children[name] = child
			return
		}
		if !n.children[name].is(kindDir) {
			n.children[name] = newDir(n.perm)
		}
		n, path = n.children[name], rest
	}
}
