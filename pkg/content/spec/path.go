package spec

import (
	"math"
	"path"
	"slices"
	"strings"

	"github.com/keymount/keymount/pkg/fault"
)

// CleanPath returns the shortest form of a path inside a volume, or says why it cannot be one.
func CleanPath(raw string) (string, error) { return cleanPath(raw, MaxDepth, MaxPathBytes) }

// CleanBuiltInPath is CleanPath for a file of a built-in volume, with kubelet's limits.
func CleanBuiltInPath(raw string) (string, error) { return cleanPath(raw, math.MaxInt, 4096) }

func cleanPath(raw string, maxDepth, maxBytes int) (string, error) {
	refuse := func(reason fault.Reason, why string, args ...any) (string, error) {
		return "", fault.Errorf(reason, "path %.80q "+why, append([]any{raw}, args...)...)
	}
	for element := range strings.SplitSeq(raw, "/") {
		if element == ".." {
			return refuse(fault.Invalid, `has a ".." element; name a place inside the volume directly`)
		}
		if len(element) > MaxNameBytes {
			return refuse(fault.Limit, "has a name of %d bytes, over the limit of %d; shorten it", len(element), MaxNameBytes)
		}
	}
	clean := path.Clean(raw)
	switch depth := strings.Count(clean, "/") + 1; {
	case strings.ContainsRune(clean, 0):
		return refuse(fault.Invalid, "holds a NUL byte; remove it")
	case path.IsAbs(clean):
		return refuse(fault.Invalid, `is absolute; remove the leading "/", as paths are relative to the volume`)
	case clean == ".":
		return refuse(fault.Invalid, "is the volume itself; name something inside it")
	case strings.HasPrefix(clean, ".."):
		return refuse(fault.Invalid, `starts with "..", which is reserved for the volume's own entries; use another name`)
	case depth > maxDepth:
		return refuse(fault.Limit, "has a depth of %d, over the limit of %d; use fewer directories", depth, maxDepth)
	case len(clean) > maxBytes:
		return refuse(fault.Limit, "has %d bytes, over the limit of %d; shorten it", len(clean), maxBytes)
	}
	return clean, nil
}

// Paths is a sorted list of clean paths that are known before any object is
// read. A directory's path ends in "/".
type Paths []string

// IsDir reports whether a path is a directory whatever the objects hold.
func (p Paths) IsDir(at string) bool {
	i, _ := slices.BinarySearch(p, at+"/")
	return i < len(p) && strings.HasPrefix(p[i], at+"/")
}

func pathsOf(sources []Source) Paths {
	var paths Paths
	for _, source := range sources {
		if source.Directory != "" {
			paths = append(paths, source.Directory+"/")
		}
		for _, item := range source.Items {
			paths = append(paths, item.Path)
		}
	}
	slices.Sort(paths)
	return paths
}
