package render

import (
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/keymount/keymount/pkg/content/spec"
	"github.com/keymount/keymount/pkg/content/tree"
	"github.com/keymount/keymount/pkg/fault"
)

// pin is a subPath, a nested mount point, or both.
type pin struct {
	tree.Pin
	subPath bool
	// holdsMount says that a directory is mounted on the path.
	holdsMount bool
	// declaredDir says that the spec puts files below the path, though they may all be absent.
	declaredDir bool
}

func (p pin) role() string {
	if p.subPath {
		return "subPath"
	}
	return "nested mount point"
}

// planPins merges the binding's paths. It checks them again, as a binding may come from storage.
func (p *Plan) planPins(b Binding, faults *spec.Faults) {
	if n := len(b.SubPaths) + len(b.MountPoints); n == 0 {
		return
	} else if n > spec.MaxFiles {
		faults.Addf(spec.Place{}, fault.Limit, "the volume is over the limit of %d subPaths and nested mounts; split it", spec.MaxFiles)
		return
	}
	byPath := map[string]pin{}
	for _, point := range b.MountPoints {
		byPath[point.Path] = pin{Pin: point, holdsMount: point.Dir}
	}
	for _, at := range b.SubPaths {
		byPath[at] = pin{Pin: tree.Pin{Path: at, Dir: byPath[at].Dir}, subPath: true, holdsMount: byPath[at].holdsMount}
	}
	sorted := slices.Sorted(maps.Keys(byPath))
	for i, at := range sorted {
		next := byPath[at]
		if clean, err := spec.CleanPath(at); err != nil || clean != at {
			faults.Addf(spec.Place{}, fault.Invalid, "%s %.80q is no clean path inside the volume", next.role(), at)
		}
		_, holdsPins := firstBelow(sorted[i+1:], at, func(s string) string { return s })
		next.declaredDir = p.spec.Paths.IsDir(at)
		next.Dir = next.Dir || next.declaredDir || holdsPins
		p.pins = append(p.pins, next)
	}
}

// leaveUnfilled notes an absent optional item, in case a subPath names it.
func (r *renderer) leaveUnfilled(file tree.File) {
	if len(r.pins) == 0 {
		return
	}
	if r.unfilled == nil {
		r.unfilled = map[string]tree.Perm{}
	}
	r.unfilled[file.Path] = file.Perm
}

// placePins adds the pins to a tree, and an empty file for each subPath that awaits an optional one.
func (r *renderer) placePins(t *tree.Tree) {
	// With a source missing, a subPath that matches nothing is no fault of its own.
	lenient := r.in.Running || r.faults.Len() > 0
	asKubelet := mountsAsKubelet(r.spec)
	if asKubelet {
		t.Files = r.uncovered(t.Files)
	}
	var awaited []tree.File
	for _, pinned := range r.pins {
		i, isFile := findFile(t.Files, pinned.Path)
		_, holdsFiles := firstBelow(t.Files[i:], pinned.Path, func(f tree.File) string { return f.Path })
		if isFile || holdsFiles {
			pinned.Dir = !isFile
		} else if file, ok := fileAbove(t.Files, pinned.Path); ok {
			r.faults.Addf(spec.Place{}, fault.Collision, "%s %q needs a directory where the volume has the file %q; move one of them",
				pinned.role(), pinned.Path, file)
		} else if pinned.subPath && !pinned.declaredDir {
			if perm, optional := r.awaitedPerm(pinned.Path); optional && !pinned.Dir {
				awaited = append(awaited, tree.File{Path: pinned.Path, Perm: perm})
			} else if !optional && asKubelet {
				pinned.Dir = true
			} else if !optional && !lenient {
				r.faults.Addf(spec.Place{}, fault.Invalid, "subPath %q matches no file or directory of the volume%s; correct it, or list it as an optional item",
					pinned.Path, r.suggestPath(pinned.Path, t.Files))
			}
		}
		t.Pins = append(t.Pins, pinned.Pin)
	}
	if len(awaited) > 0 {
		t.Files = append(t.Files, awaited...)
		slices.SortFunc(t.Files, func(a, b tree.File) int { return strings.Compare(a.Path, b.Path) })
	}
}

// uncovered drops the files that lie where a nested mount needs a directory.
// Kubelet makes those directories first, and so hides such files too.
func (r *renderer) uncovered(files []tree.File) []tree.File {
	covered := map[string]bool{}
	for _, pinned := range r.pins {
		if !pinned.holdsMount {
			continue
		}
		if file, ok := fileAbove(files, pinned.Path+"/"); ok {
			covered[file] = true
		}
	}
	return slices.DeleteFunc(files, func(f tree.File) bool { return covered[f.Path] })
}

// awaitedPerm reports whether a path is an absent optional item, or could be a key of an absent optional object.
func (r *renderer) awaitedPerm(at string) (tree.Perm, bool) {
	if perm, ok := r.unfilled[at]; ok {
		return perm, true
	}
	perm, ok := r.unfilled[path.Join(path.Dir(at), anyKey)]
	return perm, ok
}

// anyKey stands for the unknown keys of an absent object. No path can hold it.
const anyKey = "\x00"

func (r *renderer) suggestPath(at string, files []tree.File) string {
	return r.suggest(at, func(yield func(string) bool) {
		for _, file := range files {
			if !yield(file.Path) {
				return
			}
		}
	})
}

func findFile(files []tree.File, at string) (int, bool) {
	return slices.BinarySearchFunc(files, at, func(f tree.File, at string) int { return strings.Compare(f.Path, at) })
}

// fileAbove finds a file where a path needs a directory.
func fileAbove(files []tree.File, at string) (string, bool) {
	for dir := path.Dir(at); dir != "."; dir = path.Dir(dir) {
		if _, ok := findFile(files, dir); ok {
			return dir, true
		}
	}
	return "", false
}
