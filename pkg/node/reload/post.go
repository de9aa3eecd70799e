//go:build linux

package reload

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"time"

	"golang.org/x/sys/unix"
)

const (
	// answerWait allows for an application that answers only when its reload is over.
	answerWait = 30 * time.Second
	// maxHeaderBytes is all that is ever read of an answer.
	maxHeaderBytes = 16 << 10
)

var errNotListening = errors.New("nothing listens on that port of the pod's loopback; check the port, and that the application does not bind only the pod's IP")

// loopback has a socket for each of a network namespace's loopback addresses.
// A socket stays in the namespace in which it was made, so nothing else needs to run there.
type loopback struct {
	sockets   []*os.File
	addresses []unix.Sockaddr
}

// open makes the sockets in the calling thread's network namespace.
func (l *loopback) open(port uint16) error {
	for _, try := range []struct {
		family  int
		address unix.Sockaddr
	}{
		{unix.AF_INET, &unix.SockaddrInet4{Port: int(port), Addr: [4]byte{127, 0, 0, 1}}},
		{unix.AF_INET6, &unix.SockaddrInet6{Port: int(port), Addr: [16]byte{15: 1}}},
	} {
		fd, err := unix.Socket(try.family, unix.SOCK_STREAM|unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, 0)
		if errors.Is(err, unix.EAFNOSUPPORT) {
			continue
		} else if err != nil {
			return os.NewSyscallError("socket", err)
		}
		l.sockets, l.addresses = append(l.sockets, os.NewFile(uintptr(fd), "loopback")), append(l.addresses, try.address)
	}
	return nil
}

func (l *loopback) close() {
	for _, socket := range l.sockets {
		_ = socket.Close()
	}
}

// post makes one request, to the first address that listens. Its errors quote
// nothing of the answer, which may repeat the files.
func (l *loopback) post(ctx context.Context, port uint16, path string) error {
	ctx, cancel := context.WithTimeout(ctx, answerWait)
	defer cancel()
	defer context.AfterFunc(ctx, l.close)()

	request := fmt.Sprintf("POST %s HTTP/1.1\r\nHost: localhost:%d\r\nUser-Agent: keymount\r\nContent-Length: 0\r\nConnection: close\r\n\r\n", path, port)
	err := errNotListening
	for i, socket := range l.sockets {
		if send(socket, l.addresses[i], request) == nil {
			err = readAnswer(socket)
			break
		}
	}
	if err != nil && ctx.Err() != nil {
		return fmt.Errorf("the application did not answer within %v; see its log", answerWait)
	}
	return err
}

func send(socket *os.File, address unix.Sockaddr, request string) error {
	raw, err := socket.SyscallConn()
	if err != nil {
		return err
	}
	var connectErr error
	if err := raw.Control(func(fd uintptr) { connectErr = unix.Connect(int(fd), address) }); err != nil {
		return err
	}
	if connectErr != nil && !errors.Is(connectErr, unix.EINPROGRESS) {
		return connectErr
	}
	// The write waits for the connection, and fails if that is refused.
	_, err = socket.WriteString(request)
	return err
}

func readAnswer(socket io.Reader) error {
	reader := bufio.NewReader(io.LimitReader(socket, maxHeaderBytes))
	for {
		answer, err := http.ReadResponse(reader, nil) //nolint:bodyclose // Closing the body would read it.
		switch {
		case err != nil:
			return fmt.Errorf("the application gave no HTTP answer with at most %d KiB of headers; check that the port serves HTTP without TLS", maxHeaderBytes>>10)
		case answer.StatusCode/100 == 2:
			return nil
		case answer.StatusCode/100 != 1:
			return fmt.Errorf("the application answered with status %d; see its log, and correct the files or the path", answer.StatusCode)
		}
	}
}
