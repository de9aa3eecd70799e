//go:build linux

package driver

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"

	"google.golang.org/grpc"
	"k8s.io/klog/v2"
)

// socket is a gRPC server on a Unix socket that only root can use.
type socket struct {
	path   string
	server *grpc.Server

	listener *net.UnixListener
	file     fs.FileInfo
}

// listen replaces whatever socket is at the path.
func (s *socket) listen() error {
	if err := os.MkdirAll(filepath.Dir(s.path), 0o750); err != nil {
		return err
	}
	if info, err := os.Lstat(s.path); err == nil {
		if info.Mode().Type() != fs.ModeSocket {
			return fmt.Errorf("%s exists and is not a socket", s.path)
		}
		if err := os.Remove(s.path); err != nil {
			return err
		}
	}
	listener, err := net.ListenUnix("unix", &net.UnixAddr{Name: s.path, Net: "unix"})
	if err != nil {
		return err
	}
	listener.SetUnlinkOnClose(false)
	// Until now the daemon's umask has kept others out.
	if err = os.Chmod(s.path, 0o600); err == nil {
		s.file, err = os.Lstat(s.path)
	}
	if err != nil {
		return errors.Join(err, listener.Close())
	}
	if s.listener != nil {
		_ = s.listener.Close()
	}
	s.listener = listener
	go func() {
		if err := s.server.Serve(listener); err != nil && !errors.Is(err, net.ErrClosed) && !errors.Is(err, grpc.ErrServerStopped) {
			klog.ErrorS(err, "Stopped serving", "socket", s.path)
		}
	}()
	return nil
}

// restore listens again if the socket has been deleted.
func (s *socket) restore() {
	if _, err := os.Lstat(s.path); errors.Is(err, fs.ErrNotExist) {
		s.replace()
	}
}

// replace puts a new socket at the path. Connections to the old one stay open.
func (s *socket) replace() {
	klog.InfoS("Recreating a socket", "socket", s.path)
	if err := s.listen(); err != nil {
		klog.ErrorS(err, "Could not recreate a socket", "socket", s.path)
	}
}

// close unlinks the socket, unless a successor has replaced it, and lets calls
// under way finish until ctx ends.
func (s *socket) close(ctx context.Context) {
	if info, err := os.Lstat(s.path); err == nil && s.file != nil && os.SameFile(info, s.file) {
		_ = os.Remove(s.path)
	}
	defer context.AfterFunc(ctx, s.server.Stop)()
	s.server.GracefulStop()
}
