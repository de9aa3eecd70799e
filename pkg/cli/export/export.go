// Package export copies a volume's files into an ordinary directory. It never
// deletes or overwrites anything.
package export

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/keymount/keymount/pkg/content/tree"
)

// Directories are private whatever the volume says, because secrets land on a disk.
const dirMode = 0o700

// Write creates the files in dir, with their modes but not their owners. A file
// that is there already must have the same bytes, or nothing is written.
func Write(dir string, files []tree.File) error {
	if err := os.MkdirAll(dir, dirMode); err != nil {
		return err
	}
	root, err := os.OpenRoot(dir)
	if err != nil {
		return err
	}
	defer func() { _ = root.Close() }()

	var absent []tree.File
	var faults []error
	for _, file := range files {
		switch err := compare(root, file); {
		case errors.Is(err, fs.ErrNotExist):
			absent = append(absent, file)
		case err != nil:
			faults = append(faults, fmt.Errorf("cannot write %q in %s: %w", file.Path, dir, err))
		}
	}
	if len(faults) > 0 {
		return errors.Join(faults...)
	}
	for _, file := range absent {
		if err := create(root, file); err != nil {
			return fmt.Errorf("cannot write %q in %s: %w", file.Path, dir, err)
		}
	}
	return nil
}

func compare(root *os.Root, file tree.File) error {
	name, err := filepath.Localize(file.Path)
	if err != nil {
		return err
	}
	info, err := root.Lstat(name)
	if err != nil {
		return err
	}
	if info.Mode().IsRegular() && info.Size() == int64(len(file.Data)) {
		if data, err := root.ReadFile(name); err != nil || bytes.Equal(data, file.Data) {
			return err
		}
	}
	return errors.New("something else is there; remove it or choose another directory")
}

func create(root *os.Root, file tree.File) error {
	name := filepath.FromSlash(file.Path)
	if err := root.MkdirAll(filepath.Dir(name), dirMode); err != nil {
		return err
	}
	f, err := root.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	_, err = f.Write(file.Data)
	if err = errors.Join(err, f.Chmod(fs.FileMode(file.Perm.Mode)), f.Close()); err != nil {
		_ = root.Remove(name) // Half a file would block the next run.
	}
	return err
}
