package main

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"golang.org/x/sys/unix"
)

// floors are the parts that no driver can do without, each timed alone.
type floors struct {
	get, put, call                      samples
	publish, unpublish, burst, swapping samples
}

// measureFloors needs a session with nothing published.
func (s *session) measureFloors(ctx context.Context) (*floors, error) {
	f := &floors{}
	volumes := bareBeside(dirs(s.volumes), bareFiles{data: s.data})
	inTurn := func(took *samples, do func(bareVolume) error) func() error {
		return func() (err error) {
			for _, v := range volumes {
				err = errors.Join(err, took.time(func() error { return do(v) }))
			}
			return err
		}
	}
	err := s.repeat(func() error {
		for range 10 {
			request := s.change(0, s.nextMark())
			if err := errors.Join(
				timeGets(ctx, s.asNode, s.namespace, &f.get, 1),
				f.call.time(func() error {
					_, err := s.socket.GetPluginInfo(ctx, &csi.GetPluginInfoRequest{})
					return err
				}),
				f.put.time(func() error { return request.Do(ctx).Error() }),
			); err != nil {
				return err
			}
		}
		return inOrder(
			inTurn(&f.publish, bareVolume.publish),
			inTurn(&f.unpublish, bareVolume.unpublish),
			func() error { return f.burst.time(volumes.together(bareVolume.publish)) },
			func() error { return f.swapping.time(volumes.together(bareVolume.update)) },
			volumes.together(bareVolume.unpublish),
		)
	})
	if err != nil {
		return nil, err
	}
	add := func(name string, took samples) { s.report.row(name, seconds).pass(floor, took.median()) }
	add("API GET of the Secret, as the node", f.get)
	add("Update request's round trip", f.put)
	add("Empty gRPC call", f.call)
	add("System calls: publish", f.publish)
	add("System calls: unpublish", f.unpublish)
	add(fmt.Sprintf("System calls: %d publishes, on every core", len(volumes)), f.burst)
	add(fmt.Sprintf("System calls: %d updates, on every core", len(volumes)), f.swapping)
	return f, nil
}

// bareFiles are the contents of a volume. Parents come before the directories in them.
type bareFiles struct {
	dirs []string
	data map[string][]byte
}

// filesOf reads what a driver wrote.
func filesOf(volume string) (bareFiles, error) {
	files, root := bareFiles{data: map[string][]byte{}}, os.DirFS(volume)
	if _, err := fs.Stat(root, "..data"); err == nil {
		root = os.DirFS(filepath.Join(volume, "..data"))
	}
	err := fs.WalkDir(root, ".", func(path string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil || path == ".":
		case entry.IsDir():
			files.dirs = append(files.dirs, path)
		default:
			files.data[path], err = fs.ReadFile(root, path)
		}
		return err
	})
	return files, err
}

type bareVolumes []bareVolume

func bareBeside(volumes []string, files bareFiles) (bare bareVolumes) {
	for _, volume := range volumes {
		bare = append(bare, bareVolume{filepath.Dir(volume) + "/bare", files})
	}
	return bare
}

// together returns a step that uses every core.
func (all bareVolumes) together(do func(bareVolume) error) func() error {
	return func() error { return each(len(all), runtime.NumCPU(), func(i int) error { return do(all[i]) }) }
}

// bareVolume is kubelet's layout on a tmpfs of its own, made with the fewest
// system calls: no check, no owner, and no deletion of the old generation.
type bareVolume struct {
	dir string
	bareFiles
}

func (v bareVolume) publish() error {
	if err := errors.Join(unix.Mkdir(v.dir, 0o750), unix.Mount("bare", v.dir, "tmpfs", unix.MS_NOSUID|unix.MS_NODEV, "size=1g")); err != nil {
		return err
	}
	return v.write("..1", func(root int) error {
		err := unix.Symlinkat("..1", root, "..data")
		for _, name := range slices.AppendSeq(slices.Clip(v.dirs), maps.Keys(v.data)) {
			if !strings.Contains(name, "/") {
				err = errors.Join(err, unix.Symlinkat("..data/"+name, root, name))
			}
		}
		return err
	})
}

func (v bareVolume) update() error {
	return v.write("..2", func(root int) error {
		return errors.Join(unix.Symlinkat("..2", root, "..data_tmp"), unix.Renameat(root, "..data_tmp", root, "..data"))
	})
}

func (v bareVolume) unpublish() error {
	return errors.Join(unix.Unmount(v.dir, unix.MNT_DETACH), unix.Rmdir(v.dir))
}

func (v bareVolume) write(generation string, link func(root int) error) error {
	root, err := unix.Open(v.dir, unix.O_PATH|unix.O_CLOEXEC, 0)
	if err != nil {
		return os.NewSyscallError("open", err)
	}
	err = unix.Mkdirat(root, generation, 0o755)
	for _, dir := range v.dirs {
		err = errors.Join(err, unix.Mkdirat(root, generation+"/"+dir, 0o755))
	}
	for name, content := range v.data {
		file, openErr := unix.Openat(root, generation+"/"+name, unix.O_WRONLY|unix.O_CREAT|unix.O_CLOEXEC, 0o644)
		_, writeErr := unix.Write(file, content)
		err = errors.Join(err, openErr, writeErr, unix.Close(file))
	}
	return errors.Join(err, link(root), unix.Close(root))
}
