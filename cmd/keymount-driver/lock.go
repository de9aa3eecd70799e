//go:build linux

package main

import (
	"context"
	"errors"
	"os"
	"time"

	"golang.org/x/sys/unix"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/klog/v2"
)

// lockDir makes this the only driver that writes to the node's volumes. A
// force-deleted driver pod can still be running when its successor starts.
func lockDir(ctx context.Context, path string) (unlock func() error, err error) {
	if err := os.MkdirAll(path, 0o750); err != nil {
		return nil, err
	}
	dir, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	waiting := false
	err = wait.PollUntilContextCancel(ctx, 50*time.Millisecond, true, func(context.Context) (bool, error) {
		err := unix.Flock(int(dir.Fd()), unix.LOCK_EX|unix.LOCK_NB)
		if !errors.Is(err, unix.EWOULDBLOCK) {
			return true, err
		}
		if !waiting {
			klog.InfoS("Waiting for another driver on this node to stop", "directory", path)
			waiting = true
		}
		return false, nil
	})
	if err != nil {
		return nil, errors.Join(err, dir.Close())
	}
	return dir.Close, nil
}
