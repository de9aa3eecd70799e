//go:build linux

package record

import (
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"
	"k8s.io/klog/v2"

	"github.com/keymount/keymount/pkg/node/tmpfs"
)

// Store is a directory with one record for each target path. Callers serialize
// the calls for one target.
type Store struct {
	dir   string
	mount *tmpfs.Mount
}

// Open mounts the store's tmpfs at dir, unless an earlier driver left it there.
func Open(dir string, mounter *tmpfs.Mounter) (*Store, error) {
	mount, err := mounter.Find(dir)
	if errors.Is(err, tmpfs.ErrNotMounted) {
		// No size: each record is charged to its namespace's budget.
		mount, err = mounter.Mount(dir, 0, 0o700)
	}
	if err != nil {
		return nil, fmt.Errorf("mount the recovery state (the driver must be privileged): %w", err)
	}
	return &Store{dir, mount}, nil
}

// Check fails if the store is no longer mounted.
func (s *Store) Check() error {
	return s.with(func(int) error { return nil })
}

// Holds reports whether a path is the store, lies in it, or would cover it.
func (s *Store) Holds(path string) bool {
	return strings.HasPrefix(path+"/", s.dir+"/") || strings.HasPrefix(s.dir, path+"/")
}

// with goes through the mount, so that a record can never land on the disk below.
func (s *Store) with(use func(root int) error) error {
	if err := s.mount.With(use); err != nil {
		// Not wrapped: ErrNotMounted would be taken to mean the volume.
		return fmt.Errorf("recovery state in %s: %s", s.dir, err.Error())
	}
	return nil
}

func fileName(target string) string {
	sum := sha256.Sum256([]byte(target))
	return hex.EncodeToString(sum[:])
}

// Put replaces a target's record with the result of Encode.
func (s *Store) Put(target string, encoded []byte) error {
	name := fileName(target)
	temp := name + ".tmp"
	return s.with(func(root int) error {
		fd, err := unix.Openat(root, temp, unix.O_WRONLY|unix.O_CREAT|unix.O_TRUNC|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0o600)
		if err != nil {
			return err
		}
		n, err := unix.Write(fd, encoded)
		if err == nil && n < len(encoded) {
			err = io.ErrShortWrite
		}
		if err = errors.Join(err, unix.Close(fd)); err != nil {
			return errors.Join(err, unix.Unlinkat(root, temp, 0))
		}
		return unix.Renameat(root, temp, root, name)
	})
}

// Delete removes a target's record, if it has one.
func (s *Store) Delete(target string) error {
	return s.with(func(root int) error {
		if err := unix.Unlinkat(root, fileName(target), 0); !errors.Is(err, unix.ENOENT) {
			return err
		}
		return nil
	})
}

// Load returns every intact record, and deletes everything else.
func (s *Store) Load() ([]*Volume, error) {
	entries, err := os.ReadDir(s.dir)
	if err != nil {
		return nil, err
	}
	var volumes []*Volume
	for _, entry := range entries {
		path := filepath.Join(s.dir, entry.Name())
		v, err := load(path, entry)
		if err != nil {
			klog.ErrorS(errors.Join(err, os.RemoveAll(path)), "Discarded a recovery record", "file", entry.Name())
			continue
		}
		volumes = append(volumes, v)
	}
	return volumes, nil
}

func load(path string, entry os.DirEntry) (*Volume, error) {
	if !entry.Type().IsRegular() {
		return nil, errors.New("it is not a regular file")
	}
	data, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	v, err := Decode(data)
	if err == nil && fileName(v.Target) != entry.Name() {
		return nil, errors.New("it was never put in place")
	}
	return v, err
}
