package integration

import (
	"bytes"
	"encoding/binary"
	"errors"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
)

// changeEvents is every inotify event but those that reading causes.
const changeEvents = unix.IN_ALL_EVENTS &^ (unix.IN_ACCESS | unix.IN_OPEN | unix.IN_CLOSE_NOWRITE)

type signal struct {
	mask uint32
	name string
}

// watchChanges watches the paths. The function that it returns takes the events so far.
func watchChanges(t *testing.T, paths ...string) func() []signal {
	t.Helper()
	fd, err := unix.InotifyInit1(unix.IN_CLOEXEC | unix.IN_NONBLOCK)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, unix.Close(fd)) })
	for _, path := range paths {
		_, err := unix.InotifyAddWatch(fd, path, changeEvents)
		require.NoError(t, err)
	}
	return func() (signals []signal) {
		buffer := make([]byte, 1<<16)
		size, err := unix.Read(fd, buffer)
		if errors.Is(err, unix.EAGAIN) {
			return nil
		}
		require.NoError(t, err)
		for events := bytes.NewBuffer(buffer[:size]); events.Len() > 0; {
			var event unix.InotifyEvent
			require.NoError(t, binary.Read(events, binary.NativeEndian, &event))
			signals = append(signals, signal{event.Mask, unix.ByteSliceToString(events.Next(int(event.Len)))})
		}
		return signals
	}
}
