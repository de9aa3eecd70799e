package spec

import (
	"path"
	"strings"

	"github.com/keymount/keymount/pkg/fault"
)

// CleanPath returns the shortest form of a path inside a volume, or says why it cannot be one.
func CleanPath(raw string) (string, error) {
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
	case depth > MaxDepth:
		return refuse(fault.Limit, "has a depth of %d, over the limit of %d; use fewer directories", depth, MaxDepth)
	case len(clean) > MaxPathBytes:
		return refuse(fault.Limit, "has %d bytes, over the limit of %d; shorten it", len(clean), MaxPathBytes)
	}
	return clean, nil
}
