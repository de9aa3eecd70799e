package main

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"time"

	"golang.org/x/sys/unix"

	"github.com/keymount/keymount/test/cluster"
)

const changeEvents = unix.IN_MOVED_TO | unix.IN_CLOSE_WRITE

var generationPath = regexp.MustCompile(`/\.\.\d{4}_[^/]+/`)

// observer learns when the last of many volumes changes, whoever writes them,
// at almost no cost to the writer. Every volume's events queue up unread, while
// it sleeps on one random volume that has yet to change. So it wakes about
// log(n) times, the last of them for the last volume.
type observer struct {
	queue, alarm int
	// pending is keyed by watch descriptor.
	pending map[int]watched
}

// watched is a file that changes when dir's entry called name does.
type watched struct{ file, dir, name string }

// untilShown adds the time from calling cause until file holds mark in every
// volume. It reads the files after the clock has stopped.
func untilShown(ctx context.Context, took *samples, volumes []string, file string, mark []byte, cause func() error) (err error) {
	files := make([]watched, len(volumes))
	for i, volume := range volumes {
		if files[i], err = watchedIn(volume, file); err != nil {
			return err
		}
	}
	return untilAllHold(ctx, took, files, mark, cause)
}

func untilAllHold(ctx context.Context, took *samples, files []watched, mark []byte, cause func() error) (err error) {
	o := observer{pending: map[int]watched{}}
	for _, fd := range []*int{&o.queue, &o.alarm} {
		if *fd, err = unix.InotifyInit1(unix.IN_NONBLOCK | unix.IN_CLOEXEC); err != nil {
			return os.NewSyscallError("inotify_init", err)
		}
		defer unix.Close(*fd)
	}
	for _, w := range files {
		descriptor, err := unix.InotifyAddWatch(o.queue, w.dir, changeEvents)
		if err != nil {
			return os.NewSyscallError("inotify_add_watch", err)
		}
		o.pending[descriptor] = w
	}
	ctx, cancel := context.WithTimeout(ctx, cluster.Patience)
	defer cancel()
	behind := maps.Clone(o.pending)

	start := time.Now()
	if err := cause(); err != nil {
		return err
	}
	var elapsed time.Duration
	for len(behind) > 0 {
		if err := o.wait(ctx); err != nil {
			return fmt.Errorf("%d of %d volumes do not show the update: %w", len(o.pending), len(files), err)
		}
		elapsed = time.Since(start)
		// A volume may have changed to an earlier value.
		maps.DeleteFunc(behind, func(_ int, w watched) bool {
			content, err := os.ReadFile(w.file)
			return err == nil && bytes.Contains(content, mark)
		})
		o.pending = maps.Clone(behind)
	}
	*took = append(*took, elapsed.Seconds())
	return nil
}

func watchedIn(volume, file string) (watched, error) {
	w := watched{filepath.Join(volume, file), volume, "..data"}
	path, err := filepath.EvalSymlinks(w.file)
	if err != nil {
		return w, err
	}
	// Only the name tells a generation, because ..data may have moved on already.
	if !generationPath.MatchString(path) {
		w.dir, w.name = filepath.Split(path)
	}
	return w, nil
}

// wait returns once nothing is pending.
func (o *observer) wait(ctx context.Context) error {
	// A map's order is random, and it skips what is deleted on the way.
	for descriptor, w := range o.pending {
		alarm, err := unix.InotifyAddWatch(o.alarm, w.dir, changeEvents)
		if err != nil {
			return os.NewSyscallError("inotify_add_watch", err)
		}
		for {
			drain(o.alarm, func(int, string) {})
			drain(o.queue, o.note)
			if _, pending := o.pending[descriptor]; !pending {
				break
			}
			_, err := unix.Poll([]unix.PollFd{{Fd: int32(o.alarm), Events: unix.POLLIN}}, 500)
			if ctx.Err() != nil || (err != nil && !errors.Is(err, unix.EINTR)) {
				return errors.Join(ctx.Err(), err)
			}
		}
		if _, err := unix.InotifyRmWatch(o.alarm, uint32(alarm)); err != nil {
			return os.NewSyscallError("inotify_rm_watch", err)
		}
	}
	return nil
}

func (o *observer) note(descriptor int, name string) {
	if o.pending[descriptor].name == name {
		delete(o.pending, descriptor)
	}
}

// drain visits the events that an inotify descriptor has queued.
func drain(fd int, visit func(descriptor int, name string)) {
	var buffer [16 << 10]byte
	for {
		n, err := unix.Read(fd, buffer[:])
		if err != nil {
			return
		}
		for events := buffer[:n]; len(events) > 0; {
			end := unix.SizeofInotifyEvent + binary.NativeEndian.Uint32(events[12:])
			visit(int(binary.NativeEndian.Uint32(events)), unix.ByteSliceToString(events[unix.SizeofInotifyEvent:end]))
			events = events[end:]
		}
	}
}
