//go:build linux

package subpath

import (
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strconv"
	"time"

	"golang.org/x/sys/unix"
	"k8s.io/klog/v2"
)

// Before each start of a container, kubelet binds its subPaths at
// PODDIR/volume-subpaths/VOLUME/CONTAINER/INDEX, and the runtime mounts those.
// This file is about updates that fall between the two, or before the pod's
// status shows the container. It never changes kubelet's binds.

const (
	// bindTime is how long kubelet may take to bind a file that it has opened.
	bindTime = time.Second
	// restartTime is how long after an update a container that has run before
	// may be starting on the old file. A bind outlives its container, so one that
	// is waiting out a crash loop looks the same.
	restartTime = 10 * time.Second
	// startLimit is when kubelet gives up on a runtime that is starting a container.
	startLimit = 2 * time.Minute

	minSearchDelay = 50 * time.Millisecond
	maxSearchDelay = 30 * time.Second
)

// Mounting reports whether a container may be about to mount a subPath.
func (t *Tracker) Mounting() bool {
	pod := t.Pod()
	for u := range users(pod) {
		if len(u.VolumeMounts) > 0 && t.mayStart(u.Name) {
			return true
		}
	}
	return pod == nil
}

// Bound reports whether kubelet has bound a replaced file for a container that may be starting.
func (t *Tracker) Bound(inode uint64) bool {
	if time.Since(t.replacedAt) < startLimit {
		for _, binds := range t.startingBinds() {
			if slices.ContainsFunc(binds, func(st unix.Stat_t) bool { return st.Dev == t.Device && st.Ino == inode }) {
				return true
			}
		}
	}
	return false
}

func (t *Tracker) mayStart(name string) bool {
	for _, v := range t.views {
		if v.name == name && v.alive() {
			return false
		}
	}
	return !userNamed(t.Pod(), name).finished()
}

func (t *Tracker) bindDir(container string) string {
	return filepath.Join(t.PodDir, "volume-subpaths", t.Volume, container)
}

// startingBinds returns the files that kubelet has bound for each container that may be starting.
func (t *Tracker) startingBinds() map[string][]unix.Stat_t {
	if t.PodDir == "" || !t.Mounting() {
		return nil
	}
	binds := map[string][]unix.Stat_t{}
	containers, _ := os.ReadDir(t.bindDir("")) // It does not exist before the first bind.
	for _, c := range containers {
		if !t.mayStart(c.Name()) {
			continue
		}
		entries, _ := os.ReadDir(t.bindDir(c.Name()))
		for _, entry := range entries {
			var st unix.Stat_t
			if unix.Lstat(filepath.Join(t.bindDir(c.Name()), entry.Name()), &st) == nil && st.Mode&unix.S_IFMT == unix.S_IFREG {
				binds[c.Name()] = append(binds[c.Name()], st)
			}
		}
	}
	return binds
}

// startingOnOld returns the containers that may be starting on a replaced file.
func (t *Tracker) startingOnOld() []string {
	if t.replacedAt.IsZero() {
		return nil
	}
	binds, age := t.startingBinds(), time.Since(t.replacedAt)
	if len(binds) == 0 {
		return nil
	}
	current := map[uint64]bool{}
	_ = t.WithRoot(func(root int) error { // Without the volume, nothing is current.
		for _, pin := range t.SubPaths {
			var st unix.Stat_t
			if unix.Fstatat(root, t.Location(pin), &st, unix.AT_SYMLINK_NOFOLLOW) == nil {
				current[st.Ino] = true
			}
		}
		return nil
	})
	return slices.DeleteFunc(slices.Sorted(maps.Keys(binds)), func(name string) bool {
		old := slices.ContainsFunc(binds[name], func(st unix.Stat_t) bool {
			return st.Dev == t.Device && !current[st.Ino] || st.Dev != t.Device && age < bindTime
		})
		hasRun := userNamed(t.Pod(), name).status.ContainerID != ""
		return !old || hasRun && age >= restartTime
	})
}

// search looks for containers that the pod's status does not show yet, which can
// take minutes while the pod's next image is pulled. It returns when to call it again.
func (t *Tracker) search() time.Duration {
	// In a sandbox, the processes that hold the files are the runtime's.
	pod := t.Pod()
	if (pod == nil || pod.Spec.RuntimeClassName == nil) && t.searching.CompareAndSwap(false, true) {
		known := slices.Collect(maps.Keys(t.views))
		go func() {
			defer t.searching.Store(false)
			ids, err := t.Finder.Binding(t.Device)
			if err != nil {
				klog.ErrorS(err, "Could not look for starting containers")
			}
			if ids = slices.DeleteFunc(ids, func(id string) bool { return slices.Contains(known, id) }); len(ids) > 0 {
				t.found.Store(&ids)
				t.Notify()
			}
		}()
	}
	return min(max(time.Since(t.replacedAt)/8, minSearchDelay), maxSearchDelay)
}

// bindsOf returns a function that finds a container's binds of a file.
func (t *Tracker) bindsOf(name string) func(file string) []string {
	mounts := userNamed(t.Pod(), name).VolumeMounts
	return func(file string) (binds []string) {
		for i, m := range mounts {
			if m.SubPath == "" && m.SubPathExpr == "" {
				continue
			}
			// Only the render knows what an expression gives, but only a replaced file has no name.
			bind, st := filepath.Join(t.bindDir(name), strconv.Itoa(i)), unix.Stat_t{}
			if path.Clean(m.SubPath) == file || m.SubPathExpr != "" && unix.Lstat(bind, &st) == nil && st.Nlink == 0 {
				binds = append(binds, bind)
			}
		}
		return binds
	}
}
