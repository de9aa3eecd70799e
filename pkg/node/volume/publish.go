//go:build linux

package volume

import (
	"context"
	"errors"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/klog/v2"

	"github.com/keymount/keymount/pkg/fault"
	"github.com/keymount/keymount/pkg/node/record"
	"github.com/keymount/keymount/pkg/node/source"
	"github.com/keymount/keymount/pkg/node/tmpfs"
)

// arrivalWait is how long a first publish waits for an object or a grant. They
// are often applied together with the pod, and kubelet's own retry is slow.
const arrivalWait = 2 * time.Second

// Request is a publish, without anything particular to CSI.
type Request struct {
	ID, Target string
	Pod        source.PodRef
	// Attributes are the user's only.
	Attributes map[string]string
	FSGroup    *int64
	Token      string
	// Secret is the data of the pod's nodePublishSecretRef.
	Secret map[string][]byte
}

// Publish makes the target a complete volume. It is idempotent: a volume that
// is already complete is never failed or unmounted, and a first publish that
// fails leaves nothing behind.
func (m *Manager) Publish(ctx context.Context, req Request) error {
	unlock, err := m.lock(ctx, req.Target)
	if err != nil {
		return err
	}
	defer unlock()

	if v := m.volumeAt(req.Target); v != nil {
		if _, err := finished(v.files.mount); !errors.Is(err, tmpfs.ErrNotMounted) {
			return v.republish(ctx, req)
		}
		m.forget(req.Target)
	}
	if m.Records.Holds(req.Target) {
		return fault.Errorf(fault.Invalid, "target_path %s is the driver's recovery state", req.Target)
	}
	mount, err := m.completeMount(m.Mounter.Find(req.Target))
	if err != nil {
		return err
	}
	if mount == nil {
		return m.publishFirst(ctx, req)
	}
	if err := m.adoptFromRequest(ctx, req, mount); err != nil {
		m.Metrics.CountError("adopt", err)
		klog.ErrorS(err, "A mounted volume keeps its files but gets no updates", "target", req.Target)
	}
	return nil
}

// completeMount takes the result of a Find. It removes a mount that a crash left
// half written, which no pod has seen, and returns nil if there is none to keep.
func (m *Manager) completeMount(mount *tmpfs.Mount, err error) (*tmpfs.Mount, error) {
	switch {
	case errors.Is(err, tmpfs.ErrNotMounted):
		return nil, nil
	case errors.Is(err, tmpfs.ErrForeign):
		return nil, fault.Errorf(fault.Conflict, "%w", err)
	case err != nil:
		return nil, err
	}
	if done, err := finished(mount); done || err != nil {
		return mount, err
	}
	return nil, m.remove(mount.Path())
}

// start checks a request against its pod, and returns a volume that is
// subscribed but has read nothing.
func (m *Manager) start(ctx context.Context, req Request) (_ *volume, err error) {
	podUID, name, isKubelets := parseTarget(req.Target)
	if isKubelets && podUID != string(req.Pod.UID) {
		return nil, fault.Errorf(fault.UnknownPod, "the target path belongs to pod UID %q, not %q: the CSIDriver must have podInfoOnMount: true", podUID, req.Pod.UID)
	}
	v := m.newVolume(record.Volume{
		ID: req.ID, Target: req.Target, Name: name, Attributes: req.Attributes, Escapes: true,
		Namespace: req.Pod.Namespace, Pod: req.Pod.Name, PodUID: string(req.Pod.UID), ServiceAccount: req.Pod.ServiceAccount,
		FSGroup: req.FSGroup, Token: req.Token, TokenReceived: time.Now(), Secret: req.Secret,
	})
	defer func() {
		if err != nil {
			v.close()
		}
	}()
	if err := v.recipe.claim.Grow(v.recipe.size()); err != nil {
		return nil, err
	}
	err = v.tenant.publishes.With(ctx, func() error {
		_, err := v.recipe.parse()
		return err
	})
	if err != nil {
		return nil, err
	}
	err = m.Pods.Verify(ctx, req.Pod, func(pod *corev1.Pod) error {
		return v.tenant.publishes.With(ctx, func() error {
			v.annotationErr = v.reloads.Introduce(pod)
			return fault.Guard(func() error { return v.bind(pod) })
		})
	})
	if err != nil {
		return nil, err
	}
	v.deliveredAt = time.Now()
	if err := fault.Guard(v.prepare); err != nil || v.pod == nil {
		return v, err
	}
	return v, v.pod.Load(ctx)
}

func (m *Manager) publishFirst(ctx context.Context, req Request) error {
	began := time.Now()
	v, err := m.start(ctx, req)
	if err != nil {
		return err
	}
	defer m.reportPublishing(v)()
	if err := v.awaitFirstWrite(ctx, began.Add(arrivalWait)); err != nil {
		v.close()
		// After a final error kubelet never unpublishes.
		if v.files.mount != nil {
			err = errors.Join(err, m.remove(req.Target))
		}
		return err
	}
	m.track(v)
	m.Metrics.PublishDuration.Observe(time.Since(began).Seconds())
	klog.V(2).InfoS("Published", "pod", v.podName(), "volume", v.name, "took", time.Since(began))
	return nil
}

// awaitFirstWrite tries again until the deadline while all that is lacking is
// an object, a key or a grant.
func (v *volume) awaitFirstWrite(ctx context.Context, deadline time.Time) error {
	if v.annotationErr != nil {
		return v.annotationErr
	}
	for delay := 50 * time.Millisecond; ; delay = min(2*delay, 400*time.Millisecond) {
		err := errors.Join(source.Confirm(ctx, v.subscriptions)...)
		if err == nil {
			err = v.tenant.publishes.With(ctx, v.writeFirst)
		}
		reason, left := fault.ReasonOf(err), time.Until(deadline)
		if reason != fault.Missing && reason != fault.Forbidden || left <= 0 || len(v.subscriptions) == 0 {
			return err
		}
		if reason == fault.Missing && !v.spec.Frozen {
			// The watch will tell.
			delay = left
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-v.changed:
		case <-time.After(min(delay, left)):
		}
	}
}

// writeFirst renders before it mounts, so most failures have nothing to undo.
// The record goes before the files: a complete volume always has one.
func (v *volume) writeFirst() error {
	in, watchErr, err := v.gather()
	if err != nil {
		return err
	}
	t, err := v.render(in, false)
	if err != nil {
		return err
	}
	if err := v.files.create(v.m.Mounter, v.target, t); err != nil {
		return err
	}
	v.record.MatchedPairs = v.rendered.pairs.matched
	v.health.setCurrent(in.objects, v.deliveredAt)
	if v.spec.Frozen {
		v.record.Note = v.note()
	}
	if err := v.save(v.record); err != nil {
		return err
	}
	v.trackContainers()
	if _, err := v.write(t); err != nil {
		return err
	}
	v.files.settle()
	v.running(in, nil)
	if v.spec.Frozen {
		v.unsubscribe()
		v.files.tree, v.files.dir = nil, nil
	} else if watchErr != nil {
		v.notify(time.Time{})
	}
	return nil
}
