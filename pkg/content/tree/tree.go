// Package tree describes what a volume should hold. It is the output of
// rendering and the input of writing, and does no I/O.
package tree

import (
	"slices"
	"strings"
)

// Setgid is the set-group-ID bit of Perm.Mode.
const Setgid = 0o2000

// Perm is an owner and a Unix mode, exactly as they must appear on disk.
type Perm struct {
	Mode     uint32
	UID, GID int
}

// File is one regular file. Data may be shared and must not be modified.
type File struct {
	// Path is clean, relative and slash-separated.
	Path string
	Data []byte
	Perm Perm
}

// Pin is a path that the container runtime binds (a subPath) or mounts something
// on (a nested volume). It stays in one place through all updates.
//
// A pin exists even when no file is at or below it. It is then an empty file or
// directory: whichever it already is on disk, or else what Dir says.
type Pin struct {
	Path string
	Dir  bool
}

// Tree is the whole content of a volume. It is immutable once built.
type Tree struct {
	// Files are sorted by path. No path repeats or lies below another.
	Files []File
	// Pins are sorted by path, without repeats. None lies below a file.
	Pins []Pin
	// DirPerm applies to every directory, the root included.
	DirPerm Perm
}

// Find returns the index of the file at a path, or else where it would be.
func (t *Tree) Find(path string) (int, bool) {
	return slices.BinarySearchFunc(t.Files, path, func(f File, path string) int { return strings.Compare(f.Path, path) })
}
