//go:build linux

package atomicdir

import (
	"errors"
	"fmt"

	"golang.org/x/sys/unix"

	"github.com/keymount/keymount/pkg/content/tree"
)

// scan reads an entry of dir, with everything below it.
func scan(dir int, name string) (*node, error) {
	var st unix.Stat_t
	if err := unix.Fstatat(dir, name, &st, unix.AT_SYMLINK_NOFOLLOW); err != nil {
		return nil, err
	}
	switch st.Mode & unix.S_IFMT {
	case unix.S_IFDIR:
		n := newDir(permOf(&st))
		return n, inDir(dir, name, func(fd int) error { return scanChildren(fd, n) })
	case unix.S_IFLNK:
		target := make([]byte, st.Size)
		if _, err := unix.Readlinkat(dir, name, target); err != nil {
			return nil, err
		}
		return linkTo(string(target)), nil
	case unix.S_IFREG:
		n := &node{kind: kindFile, perm: permOf(&st), data: make([]byte, st.Size), inode: st.Ino}
		return n, withFile(dir, name, unix.O_RDONLY, func(fd int) error {
			// A short read of a tmpfs file would only cost a needless rewrite.
			count, err := unix.Read(fd, n.data)
			n.data = n.data[:max(count, 0)]
			return err
		})
	default:
		return &node{kind: kindOther}, nil
	}
}

func scanChildren(dir int, n *node) error {
	names, err := list(dir)
	if err != nil {
		return err
	}
	for _, name := range names {
		if n.children[name], err = scan(dir, name); err != nil {
			return fmt.Errorf("read %q: %w", name, err)
		}
	}
	return nil
}

func permOf(st *unix.Stat_t) tree.Perm {
	return tree.Perm{Mode: st.Mode &^ unix.S_IFMT, UID: int(st.Uid), GID: int(st.Gid)}
}

// list returns the names in a directory that was just opened.
func list(dir int) ([]string, error) {
	var names []string
	var buf [2048]byte
	for {
		n, err := unix.ReadDirent(dir, buf[:])
		if err != nil {
			return nil, fmt.Errorf("list directory: %w", err)
		}
		if n == 0 {
			return names, nil
		}
		_, _, names = unix.ParseDirent(buf[:n], -1, names)
	}
}

// removeAll deletes an entry and all below it. A link is deleted, not followed.
func removeAll(dir int, name string) error {
	err := unix.Unlinkat(dir, name, 0)
	if errors.Is(err, unix.EISDIR) {
		if err = inDir(dir, name, removeChildren); err == nil {
			err = unix.Unlinkat(dir, name, unix.AT_REMOVEDIR)
		}
	}
	if err != nil && !errors.Is(err, unix.ENOENT) {
		return fmt.Errorf("remove %q: %w", name, err)
	}
	return nil
}

func removeChildren(dir int) error {
	names, err := list(dir)
	if err != nil {
		return err
	}
	for _, name := range names {
		if err := removeAll(dir, name); err != nil {
			return err
		}
	}
	return nil
}

// withFile opens one entry of dir, never through a link, for the length of use.
// Without O_NONBLOCK, a reader's own lease could stall the open for 45 s.
func withFile(dir int, name string, flags int, use func(fd int) error) error {
	fd, err := unix.Openat(dir, name, flags|unix.O_NOFOLLOW|unix.O_NONBLOCK|unix.O_CLOEXEC, 0o600)
	if err != nil {
		return err
	}
	err = use(fd)
	return errors.Join(err, unix.Close(fd))
}

func inDir(dir int, name string, use func(fd int) error) error {
	return withFile(dir, name, unix.O_RDONLY|unix.O_DIRECTORY, use)
}
