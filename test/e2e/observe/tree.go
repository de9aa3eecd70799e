// Package observe looks at a volume as an application does. The probe runs it
// inside pods, and the tests decode its results.
package observe

import (
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"
)

// Entry is a file, directory or link.
type Entry struct {
	// Perm is the mode in octal and the owner, such as "0440 0:1000".
	Perm string
	Type fs.FileMode
	Data []byte
}

// Tree maps paths below a directory to what is there.
type Tree map[string]Entry

// Files returns the contents of the regular files.
func (t Tree) Files() map[string]string {
	files := map[string]string{}
	for path, entry := range t {
		if entry.Type.IsRegular() {
			files[path] = string(entry.Data)
		}
	}
	return files
}

// Visible follows links and leaves out the hidden names, which start with "..".
func Visible(dir string) (Tree, error) {
	tree := Tree{}
	return tree, tree.add(dir, "", true)
}

// Physical lists everything, and opens files with O_NOFOLLOW.
func Physical(dir string) (Tree, error) {
	tree := Tree{}
	return tree, tree.add(dir, "", false)
}

func (t Tree) add(root, dir string, follow bool) error {
	children, err := os.ReadDir(filepath.Join(root, dir))
	if err != nil {
		return err
	}
	for _, child := range children {
		path := filepath.Join(dir, child.Name())
		if follow && strings.HasPrefix(path, "..") {
			continue
		}
		if t[path], err = inspect(filepath.Join(root, path), follow); err == nil && t[path].Type.IsDir() {
			err = t.add(root, path, follow)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func inspect(path string, follow bool) (Entry, error) {
	stat, flags := os.Lstat, os.O_RDONLY|syscall.O_NOFOLLOW
	if follow {
		stat, flags = os.Stat, os.O_RDONLY
	}
	info, err := stat(path)
	if err != nil {
		return Entry{}, err
	}
	sys := info.Sys().(*syscall.Stat_t)
	entry := Entry{Perm: fmt.Sprintf("%04o %d:%d", sys.Mode&0o7777, sys.Uid, sys.Gid), Type: info.Mode().Type()}
	if !entry.Type.IsRegular() {
		return entry, nil
	}
	file, err := os.OpenFile(path, flags, 0)
	if err != nil {
		return Entry{}, err
	}
	defer file.Close()
	entry.Data, err = io.ReadAll(file)
	return entry, err
}
