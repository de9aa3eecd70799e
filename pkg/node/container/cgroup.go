//go:build linux

package container

import (
	"iter"
	"slices"
	"strings"

	"github.com/prometheus/procfs"
)

// idLength is the number of hexadecimal digits in a container's ID.
const idLength = 64

// bareID drops the runtime from an ID of a pod's status, such as "containerd://ID".
func bareID(id string) string {
	return id[strings.LastIndexByte(id, '/')+1:]
}

// owner returns the ID of the container that a process with these cgroups is
// in, or "". The outermost ID counts, because a container may be able to make
// cgroups below its own and name them after a neighbour. IDs in outer are passed
// over: they belong to whatever the whole node runs in, as with kind.
func owner(cgroups []procfs.Cgroup, outer []string) string {
	for id := range idsIn(cgroups) {
		if !slices.Contains(outer, id) {
			return id
		}
	}
	return ""
}

// idsIn yields the IDs in cgroup paths, from the root down. Runtimes name a
// container's cgroup ID, PREFIX-ID, PREFIX-ID.scope or SLICE:PREFIX:ID. Nothing
// else in a path is relied on, since a cgroup namespace can turn it into "..".
func idsIn(cgroups []procfs.Cgroup) iter.Seq[string] {
	return func(yield func(string) bool) {
		for _, cgroup := range cgroups {
			for name := range strings.SplitSeq(cgroup.Path, "/") {
				name = strings.TrimSuffix(name, ".scope")
				start := strings.LastIndexAny(name, "-:") + 1
				prefix, id := name[:start], name[start:]
				// CRI-O's monitor has a cgroup with the container's ID, and runs outside it.
				if len(id) != idLength || strings.Trim(id, "0123456789abcdef") != "" || strings.HasSuffix(prefix, "conmon-") {
					continue
				}
				if !yield(id) {
					return
				}
			}
		}
	}
}
