package observe

import (
	"errors"
	"fmt"
	"sync"

	"golang.org/x/sys/unix"
)

// maxValue is more than any Value takes, and what a pipe holds.
const maxValue = 64 << 10

// Hammer reads a file that holds Values in four ways at once, without a pause,
// until stop is closed and it has made at least that many opens.
func Hammer(stop <-chan struct{}, file string, opens int) map[string]*Reading {
	ways := map[string]struct {
		flags int
		read  func(fd int, into []byte) (int, error)
	}{
		"plain":      {0, readInPieces},
		"O_NONBLOCK": {unix.O_NONBLOCK, readInPieces},
		"sendfile":   {0, readThroughPipe},
		"mmap":       {0, readMapped},
	}
	readings := map[string]*Reading{}
	var readers sync.WaitGroup
	for name, way := range ways {
		reading, buffer := &Reading{}, make([]byte, maxValue)
		readings[name] = reading
		readers.Go(func() {
			for len(reading.Faults) < maxFaults && (reading.Reads*len(ways) < opens || !closed(stop)) {
				var size int
				fd, err := unix.Open(file, unix.O_RDONLY|way.flags, 0)
				if err == nil {
					size, err = way.read(fd, buffer)
					err = errors.Join(err, unix.Close(fd))
				}
				if err := reading.note(buffer[:max(size, 0)], err); err != nil {
					reading.Faults = append(reading.Faults, err.Error())
				}
			}
		})
	}
	readers.Wait()
	return readings
}

func closed(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}

func readInPieces(fd int, into []byte) (size int, err error) {
	for {
		n, err := unix.Read(fd, into[size:size+4096])
		if n <= 0 {
			return size, err
		}
		size += n
	}
}

// readThroughPipe leaves the file's own pages in a pipe, as a web server does in a socket.
func readThroughPipe(fd int, into []byte) (int, error) {
	var pipe [2]int
	if err := unix.Pipe(pipe[:]); err != nil {
		return 0, err
	}
	defer unix.Close(pipe[0])
	_, err := unix.Sendfile(pipe[1], fd, nil, len(into))
	if err := errors.Join(err, unix.Close(pipe[1])); err != nil {
		return 0, err
	}
	return unix.Read(pipe[0], into)
}

func readMapped(fd int, into []byte) (int, error) {
	mapped, err := mapAll(fd)
	if err != nil {
		return 0, err
	}
	return copy(into, mapped), unix.Munmap(mapped)
}

func mapAll(fd int) ([]byte, error) {
	var st unix.Stat_t
	if err := unix.Fstat(fd, &st); err != nil {
		return nil, err
	}
	return unix.Mmap(fd, 0, int(st.Size), unix.PROT_READ, unix.MAP_SHARED)
}

// Hold keeps a file open and mapped while wait runs, and then returns what both give.
func Hold(wait func(), file string) (string, error) {
	fd, err := unix.Open(file, unix.O_RDONLY, 0)
	if err != nil {
		return "", err
	}
	defer unix.Close(fd)
	mapped, err := mapAll(fd)
	if err != nil {
		return "", err
	}
	wait()
	read := make([]byte, len(mapped)+maxValue)
	size, err := readInPieces(fd, read)
	held := string(mapped)
	if err == nil && string(read[:size]) != held {
		err = fmt.Errorf("the descriptor gives %d bytes that differ from the %d that are mapped", size, len(held))
	}
	return held, errors.Join(err, unix.Munmap(mapped))
}
