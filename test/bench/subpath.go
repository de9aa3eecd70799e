package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"

	"github.com/keymount/keymount/pkg/node/container"
	"github.com/keymount/keymount/test/harness"
)

// remounts times an update until a node's running containers all read it, with
// the whole volume mounted and then with one file of it.
func (b *bench) remounts(ctx context.Context) error {
	n := b.sized(fullNode)
	r := b.report.row(fmt.Sprintf("Real pods: update until %d subPath files show it", n), seconds, atMost(1.5, baseline))
	r.Note = "the baseline is as many pods that mount the whole volume"
	for _, kind := range []struct{ who, subPath string }{{baseline, ""}, {keymount, changingKey}} {
		err := b.withRealPods(ctx, workload{subPath: kind.subPath}, func(t *tenant) error {
			mounts, err := t.runContainers(ctx, n)
			var took samples
			for i := 0; i < b.rounds && err == nil; i++ {
				err = inOrder(func() error { return sleep(ctx, time.Second) }, func() error { return t.updateInside(ctx, &took, mounts) })
			}
			if err == nil {
				r.set(kind.who, took.median())
			}
			return err
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// runContainers starts labelled pods, and returns the path by which the node reaches each one's mount.
func (t *tenant) runContainers(ctx context.Context, n int) ([]string, error) {
	finder, err := container.NewFinder()
	if err != nil {
		return nil, err
	}
	mounts := make([]string, n)
	return mounts, paced(ctx, n, startInterval/2, func(i int) error {
		pod := t.realPod(i)
		pod.Labels[liveLabel] = "true"
		if _, _, err := t.startPod(ctx, pod); err != nil {
			return err
		}
		pod, err := t.WaitReady(ctx, t.namespace, pod.Name)
		if err != nil {
			return err
		}
		process, err := finder.First(pod.Status.ContainerStatuses[0].ContainerID)
		if err != nil {
			return err
		}
		defer process.Close()
		mounts[i] = fmt.Sprintf("/proc/%d/root%s", process.PID, harness.MountPath)
		return nil
	})
}

// updateInside is update, as watchers in the containers see it.
func (t *tenant) updateInside(ctx context.Context, took *samples, mounts []string) (err error) {
	files := make([]watched, len(mounts))
	for i, mount := range mounts {
		if files[i] = (watched{filepath.Join(mount, changingKey), mount, "..data"}); t.subPath == "" {
			continue
		}
		// The event comes on the old file, to which the path no longer leads by then.
		old, openErr := os.OpenFile(mount, unix.O_PATH, 0)
		if openErr != nil {
			return openErr
		}
		defer func() { err = errors.Join(err, old.Close()) }()
		files[i] = watched{file: mount, dir: fmt.Sprint("/proc/self/fd/", old.Fd())}
	}
	mark := t.nextMark()
	request := t.change(0, mark)
	return untilAllHold(ctx, took, files, mark, func() error { return request.Do(ctx).Error() })
}
