//go:build linux

package volume

import (
	"context"
	"errors"
	"os"
	"strings"

	"golang.org/x/sys/unix"
	"k8s.io/klog/v2"

	"github.com/keymount/keymount/pkg/node/tmpfs"
)

// Unpublish removes a volume and all trace of it. It needs neither the pod nor
// the API server, and succeeds for a volume that does not exist.
func (m *Manager) Unpublish(ctx context.Context, id, target string) error {
	unlock, err := m.lock(ctx, target)
	if err != nil {
		return err
	}
	defer unlock()

	v := m.volumeAt(target)
	if v != nil && v.id != id {
		return nil
	}
	if v == nil {
		if m.Records.Holds(target) {
			return nil
		}
		if _, err := m.Mounter.Find(target); errors.Is(err, tmpfs.ErrForeign) {
			return nil
		} else if err != nil && !errors.Is(err, tmpfs.ErrNotMounted) {
			return err
		}
	}
	if err := m.remove(target); err != nil {
		return err
	}
	m.forget(target)
	klog.V(2).InfoS("Unpublished", "target", target)
	return nil
}

// remove deletes a target's mount, directory and record.
func (m *Manager) remove(target string) error {
	err := m.Mounter.Remove(target)
	if errors.Is(err, unix.ENOTEMPTY) || errors.Is(err, unix.ENOTDIR) {
		// The driver did not put this there. It would block the pod's deletion
		// for ever, but outside a pod's directory it is not ours to delete.
		if err = nil; isKubeletTarget(target) {
			err = os.RemoveAll(target)
		}
	}
	if err != nil {
		return err
	}
	return m.Records.Delete(target)
}

// parseTarget reads kubelet's .../pods/UID/volumes/kubernetes.io~csi/NAME/mount.
// Unlike the volume's attributes, no tenant can forge that.
func parseTarget(target string) (podUID, name string, ok bool) {
	parts := strings.Split(target, "/")
	if len(parts) < 7 {
		return "", "", false
	}
	parts = parts[len(parts)-6:]
	if parts[0] != "pods" || parts[2] != "volumes" || parts[3] != "kubernetes.io~csi" || parts[5] != "mount" {
		return "", "", false
	}
	return parts[1], parts[4], true
}

func isKubeletTarget(target string) bool {
	_, _, ok := parseTarget(target)
	return ok
}
