//go:build linux

package atomicdir

import (
	"errors"
	"fmt"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

const (
	// readerPatience is how long a pinned file waits for its readers to close
	// it before it is rewritten under them.
	readerPatience = 2 * time.Second
	// leaseAttempts are made back to back, about a microsecond apart, to catch
	// a looping reader between one close and the next open.
	leaseAttempts = 200
)

// pendingRewrite is a pinned file that does not hold its contents yet.
type pendingRewrite struct {
	file  *node
	since time.Time
}

func (d *Dir) queueRewrite(path string, file *node) {
	if pending := d.behind[path]; pending != nil {
		pending.file = file
		return
	}
	if d.behind == nil {
		d.behind = map[string]*pendingRewrite{}
	}
	d.behind[path] = &pendingRewrite{file, time.Now()}
}

// rewriteDelay starts short, for readers who are nearly done, and grows with
// the shortest wait so far.
func (d *Dir) rewriteDelay() time.Duration {
	delay := 20 * time.Millisecond
	for _, pending := range d.behind {
		delay = min(delay, time.Since(pending.since)/4)
	}
	return max(delay, 200*time.Microsecond)
}

// rewriteQueued rewrites each pending file that nobody has open.
func (d *Dir) rewriteQueued(w *writer) error {
	for path, pending := range d.behind {
		err := withPath(w.root, path, func(fd int) error {
			if err := lease(fd); errors.Is(err, unix.EAGAIN) && time.Since(pending.since) < readerPatience {
				return nil
			}
			// Any other error means that the kernel grants no leases
			// (fs.leases-enable), and a stale file would be worse.
			w.changed = true
			delete(d.behind, path)
			return overwrite(fd, pending.file)
		})
		if err != nil {
			return fmt.Errorf("rewrite %q: %w", path, err)
		}
	}
	return nil
}

// lease succeeds only while nobody else has the file open, and then holds off
// every open until fd is closed.
func lease(fd int) (err error) {
	for range leaseAttempts {
		if _, err = unix.FcntlInt(uintptr(fd), unix.F_SETLEASE, unix.F_WRLCK); !errors.Is(err, unix.EAGAIN) {
			break
		}
	}
	return err
}

func overwrite(fd int, file *node) error {
	var st unix.Stat_t
	if err := unix.Fstat(fd, &st); err != nil {
		return err
	}
	if st.Nlink != 1 {
		return errors.New("it has a hard link that the driver did not make")
	}
	if err := writeAll(fd, file.data); err != nil {
		return err
	}
	if size := int64(len(file.data)); size < st.Size {
		if err := unix.Ftruncate(fd, size); err != nil {
			return err
		}
	}
	if permOf(&st) == file.perm {
		return nil
	}
	return setPerm(fd, file.perm)
}

// withPath opens a file below dir for writing, one element at a time.
func withPath(dir int, path string, use func(fd int) error) error {
	name, rest, nested := strings.Cut(path, "/")
	if nested {
		return inDir(dir, name, func(fd int) error { return withPath(fd, rest, use) })
	}
	return withFile(dir, name, unix.O_WRONLY, use)
}
