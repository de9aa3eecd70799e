//go:build linux

package volume

import (
	"context"
	"strings"
	"time"

	"k8s.io/klog/v2"

	"github.com/keymount/keymount/pkg/fault"
	"github.com/keymount/keymount/pkg/node/record"
	"github.com/keymount/keymount/pkg/node/tmpfs"
)

// Recover takes over the volumes that an earlier driver left, without waiting
// for kubelet or the API server. A volume that cannot be taken over keeps its
// files; those below podsDir are counted until their next republish.
func (m *Manager) Recover(ctx context.Context, podsDir string) error {
	records, err := m.Records.Load()
	if err != nil {
		return err
	}
	table, err := m.Mounter.Table()
	if err != nil {
		return err
	}
	for _, path := range table.Paths() {
		if strings.HasPrefix(path, podsDir+"/") && isKubeletTarget(path) {
			m.untracked[path] = true
		}
	}
	for _, rec := range records {
		if err := m.recover(ctx, rec, table); err != nil {
			m.Metrics.CountError("recover", err)
			klog.ErrorS(err, "Could not recover a volume", "pod", klog.KRef(rec.Namespace, rec.Pod), "volume", rec.Name)
		}
	}
	return nil
}

func (m *Manager) recover(ctx context.Context, rec *record.Volume, table *tmpfs.Table) error {
	unlock, err := m.lock(ctx, rec.Target)
	if err != nil {
		return err
	}
	defer unlock()
	mount, err := m.completeMount(table.Find(rec.Target))
	if err != nil {
		return err
	}
	if mount == nil {
		m.forget(rec.Target)
		return m.Records.Delete(rec.Target)
	}
	encoded, err := rec.Encode()
	if err != nil {
		return err
	}
	// What is already on the node is counted, even if the budget has shrunk.
	v := m.newVolume(*rec)
	v.claim.Set(claimFor(encoded))
	v.recipe.claim.Set(v.recipe.size())
	if err := fault.Guard(v.prepare); err != nil {
		v.close()
		return err
	}
	return v.resume(mount)
}

// adoptFromRequest takes over a complete volume whose record was lost, at its republish.
func (m *Manager) adoptFromRequest(ctx context.Context, req Request, mount *tmpfs.Mount) error {
	v, err := m.start(ctx, req)
	if err != nil {
		return err
	}
	if err := v.save(v.record); err != nil {
		v.close()
		return err
	}
	return v.resume(mount)
}

// resume tracks, or else closes, a volume whose pod is already running.
func (v *volume) resume(mount *tmpfs.Mount) error {
	if err := v.files.adopt(mount); err != nil {
		v.close()
		return err
	}
	v.adoptNote()
	v.running(inputs{}, errUnread)
	v.trackContainers()
	if v.spec.Frozen {
		v.unsubscribe()
	} else {
		v.files.containers.Adopt()
		v.health.adopted = time.Now()
		_, _ = v.health.set(errUnread)
		for _, s := range v.subscriptions {
			s.Resume()
		}
		if v.pod != nil {
			v.pod.Resume()
		}
		v.notify(time.Time{})
	}
	v.m.track(v)
	return nil
}
