package harness

import (
	"io/fs"
	"os"
	"path/filepath"
	"strings"
)

// Files maps paths, or an object's keys, to their content.
type Files map[string]string

// ReadFiles reads a volume as an application does: through links, and without
// the names that start with two dots. It can fail while the volume changes.
func ReadFiles(dir string) (Files, error) {
	files := Files{}
	return files, files.read(dir, "")
}

func (f Files) read(root, dir string) error {
	entries, err := os.ReadDir(filepath.Join(root, dir))
	if err != nil {
		return err
	}
	for _, entry := range entries {
		if dir == "" && strings.HasPrefix(entry.Name(), "..") {
			continue
		}
		name := filepath.Join(dir, entry.Name())
		var info fs.FileInfo
		if info, err = os.Stat(filepath.Join(root, name)); err == nil && info.IsDir() {
			err = f.read(root, name)
		} else if err == nil {
			var data []byte
			data, err = os.ReadFile(filepath.Join(root, name))
			f[name] = string(data)
		}
		if err != nil {
			return err
		}
	}
	return nil
}
