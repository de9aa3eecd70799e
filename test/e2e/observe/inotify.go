package observe

import (
	"encoding/binary"
	"errors"
	"strings"

	"golang.org/x/sys/unix"
)

// Event is an inotify event. Name is empty for the watched path itself.
type Event struct {
	Op, Name string
}

// Watch returns the changes that inotify reports on the paths while wait runs.
func Watch(wait func(), paths ...string) ([]Event, error) {
	ops := map[uint32]string{
		unix.IN_ATTRIB: "ATTRIB", unix.IN_MODIFY: "MODIFY", unix.IN_CLOSE_WRITE: "CLOSE_WRITE",
		unix.IN_CREATE: "CREATE", unix.IN_DELETE: "DELETE", unix.IN_DELETE_SELF: "DELETE_SELF",
		unix.IN_MOVED_FROM: "MOVED_FROM", unix.IN_MOVED_TO: "MOVED_TO", unix.IN_MOVE_SELF: "MOVE_SELF",
	}
	var mask uint32
	for op := range ops {
		mask |= op
	}
	fd, err := unix.InotifyInit1(unix.IN_NONBLOCK)
	if err != nil {
		return nil, err
	}
	defer func() { _ = unix.Close(fd) }()
	for _, path := range paths {
		if _, err := unix.InotifyAddWatch(fd, path, mask); err != nil {
			return nil, err
		}
	}
	wait()

	queue := make([]byte, 1<<20)
	size, err := unix.Read(fd, queue)
	if errors.Is(err, unix.EAGAIN) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	var events []Event
	for queue = queue[:size]; len(queue) > 0; {
		var header unix.InotifyEvent
		start, err := binary.Decode(queue, binary.NativeEndian, &header)
		if err != nil {
			return nil, err
		}
		end := start + int(header.Len)
		if op, ok := ops[header.Mask&mask]; ok {
			events = append(events, Event{op, strings.TrimRight(string(queue[start:end]), "\x00")})
		}
		queue = queue[end:]
	}
	return events, nil
}
