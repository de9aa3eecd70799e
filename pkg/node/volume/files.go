//go:build linux

package volume

import (
	"fmt"
	"time"

	"github.com/keymount/keymount/pkg/content/tree"
	"github.com/keymount/keymount/pkg/node/atomicdir"
	"github.com/keymount/keymount/pkg/node/budget"
	"github.com/keymount/keymount/pkg/node/subpath"
	"github.com/keymount/keymount/pkg/node/tmpfs"
)

const (
	// spareBytes is how much too large a tmpfs may stay, to save remounts.
	spareBytes = 128 << 10
	// shrinkEvery is how often a larger one is checked for files that were closed.
	shrinkEvery = 5 * time.Second
)

// files is a volume's tmpfs. Its size limit is always claimed from the budget,
// and is room for two generations plus whatever readers still hold open.
type files struct {
	mount *tmpfs.Mount
	dir   *atomicdir.Dir
	claim *budget.Claim
	// containers is set once there is a mount.
	containers *subpath.Tracker
	// beforeChange, if set, is called before anything that a reader sees changes,
	// in the volume or in a container.
	beforeChange func()

	// tree is the last one written in full, or nil for files that an earlier driver wrote.
	tree      *tree.Tree
	stuck     []atomicdir.Stuck
	footprint int64
	size      int64
}

// create mounts a tmpfs with room for t.
func (f *files) create(mounter *tmpfs.Mounter, target string, t *tree.Tree) (err error) {
	f.size = 2 * atomicdir.Footprint(t)
	if err := f.claim.Grow(f.size); err != nil {
		return err
	}
	f.mount, err = mounter.Mount(target, f.size, atomicdir.UnfinishedMode)
	return err
}

// adopt takes over a tmpfs that is in use, whatever the budget says.
func (f *files) adopt(mount *tmpfs.Mount) error {
	f.mount = mount
	return mount.With(func(root int) error {
		usage, err := tmpfs.UsageOf(root)
		f.size = usage.Size
		f.claim.Set(usage.Size)
		return err
	})
}

// write makes the volume hold t. If there is no room, nothing is touched.
func (f *files) write(t *tree.Tree) (result atomicdir.Result, err error) {
	err = f.mount.With(func(root int) error {
		footprint := f.footprint
		if t != f.tree {
			footprint = atomicdir.Footprint(t)
		}
		// The current tree goes ahead regardless: it may be about to free space.
		if err := f.resize(root, footprint, false); err != nil && t != f.tree {
			return err
		}
		if result, err = f.dir.Sync(root, t, f.containers); err != nil {
			return fmt.Errorf("write the volume: %w", err)
		}
		f.tree, f.stuck, f.footprint = t, result.Stuck, footprint
		if result.Again == 0 && f.oversized() {
			if err = f.resize(root, footprint, true); f.oversized() {
				result.Again = shrinkEvery
			}
		}
		return err
	})
	return result, err
}

// settle follows the writes of an update, and says whether containers have them.
func (f *files) settle() subpath.Result { return f.containers.Settle(f.stuck) }

func (f *files) oversized() bool { return f.size > 2*f.footprint+spareBytes }

// resize makes room for one more generation. With shrink, it also gives back any room beyond that.
func (f *files) resize(root int, footprint int64, shrink bool) error {
	usage, err := tmpfs.UsageOf(root)
	if err != nil {
		return err
	}
	used := usage.Used + usage.InodesUsed*atomicdir.InodeBytes
	size := max(used, footprint) + footprint
	if used+footprint <= usage.Size && (!shrink || size >= usage.Size) {
		return nil
	}
	if err := f.claim.Grow(size); err != nil {
		return err
	}
	if err := f.mount.Resize(size); err != nil {
		return err
	}
	f.size = size
	f.claim.Set(size)
	return nil
}

// finished reports whether a mount holds a complete volume.
func finished(mount *tmpfs.Mount) (done bool, err error) {
	err = mount.With(func(root int) (err error) {
		done, err = atomicdir.Finished(root)
		return err
	})
	return done, err
}
