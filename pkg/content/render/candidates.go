package render

import (
	"cmp"
	"fmt"
	"slices"
	"sort"
	"strings"

	"github.com/keymount/keymount/pkg/content/spec"
	"github.com/keymount/keymount/pkg/content/tree"
	"github.com/keymount/keymount/pkg/fault"
)

// candidate is a file that a source wants, before collisions are settled.
type candidate struct {
	tree.File
	// source and item are indexes into the spec.
	source, item int
}

// allKeys is the item of a source that has none.
const allKeys = -1

// settleCandidates returns the files in order, less those that are overridden, and reports collisions.
func (r *renderer) settleCandidates() []tree.File {
	slices.SortFunc(r.candidates, func(a, b candidate) int {
		if order := strings.Compare(a.Path, b.Path); order != 0 {
			return order
		}
		return cmp.Or(a.source-b.source, a.item-b.item)
	})
	files := make([]tree.File, 0, len(r.candidates))
	for i := range r.candidates {
		c, later := &r.candidates[i], r.candidates[i+1:]
		if len(later) > 0 && later[0].Path == c.Path {
			r.checkOverride(c, &later[0])
			continue
		}
		if j, ok := firstBelow(later, c.Path, func(c candidate) string { return c.Path }); ok {
			r.faults.Addf(r.place(&later[j]), fault.Collision, "%q%s needs a directory where %s puts the file %q%s; change one path, or set a directory",
				later[j].Path, r.origin(&later[j]), r.place(c), c.Path, r.origin(c))
		}
		files = append(files, c.File)
	}
	return files
}

func (r *renderer) checkOverride(earlier, later *candidate) {
	fix := "change one path, set a directory, or mark the later source override: true"
	if earlier.source == later.source {
		fix = "change one path"
	} else if r.spec.Sources[later.source].Override {
		return
	}
	r.faults.Addf(r.place(later), fault.Collision, "the file %q%s is also given by %s%s; %s",
		later.Path, r.origin(later), r.place(earlier), r.origin(earlier), fix)
}

// firstBelow finds something inside a directory, in a list that is sorted by path and comes after it.
func firstBelow[T any](after []T, dir string, pathOf func(T) string) (int, bool) {
	if len(after) == 0 || !strings.HasPrefix(pathOf(after[0]), dir) {
		return 0, false
	}
	// The first need not be it: "a.b" sorts between "a" and "a/b".
	prefix := dir + "/"
	i := sort.Search(len(after), func(i int) bool { return pathOf(after[i]) >= prefix })
	return i, i < len(after) && strings.HasPrefix(pathOf(after[i]), prefix)
}

func (r *renderer) place(c *candidate) spec.Place {
	source := &r.spec.Sources[c.source]
	if c.item == allKeys {
		return source.Place
	}
	return source.Items[c.item].Place
}

func (r *renderer) origin(c *candidate) string {
	switch source := &r.spec.Sources[c.source]; {
	case source.Object != nil:
		return fmt.Sprintf(" from %s", r.describe(source.Object))
	case source.Volume != "":
		return fmt.Sprintf(" from the volume %q", source.Volume)
	}
	return ""
}
