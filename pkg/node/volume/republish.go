//go:build linux

package volume

import (
	"bytes"
	"context"
	"maps"
	"time"

	"k8s.io/klog/v2"
	"k8s.io/utils/ptr"

	"github.com/keymount/keymount/pkg/fault"
)

// republish takes in a renewed token or a changed nodePublishSecret. Otherwise
// it makes no request and writes nothing.
func (v *volume) republish(ctx context.Context, req Request) error {
	if req.ID != v.id || req.Pod != v.podRef || !maps.Equal(req.Attributes, v.recipe.attributes) {
		return fault.Errorf(fault.Conflict, "%s already holds a different volume: unpublish that first", req.Target)
	}
	// A pod's fsGroup cannot change, so kubelet never meets this. A request without
	// a group may follow one that took the group from the pod.
	if req.FSGroup != nil && !ptr.Equal(req.FSGroup, v.record.FSGroup) {
		return fault.Errorf(fault.Conflict, "%s is published for another volume_mount_group: unpublish it first", req.Target)
	}
	if v.spec.Frozen {
		return nil
	}
	if req.Token != "" && v.needsToken {
		v.renewToken(req.Token)
	}
	if v.plan.UsesNodePublishSecret() {
		v.deliver(ctx, req.Secret)
	}
	return nil
}

func (v *volume) renewToken(token string) {
	rec := v.record
	rec.Token, rec.TokenReceived = token, time.Now()
	v.token.Set(token, rec.TokenReceived)
	for _, s := range v.subscriptions {
		s.Resume()
	}
	if token == v.record.Token {
		return
	}
	if err := v.save(rec); err != nil {
		v.m.Metrics.CountError("republish", err)
		klog.ErrorS(err, "Could not record a renewed token", "pod", v.podName(), "volume", v.name)
	}
}

// deliver puts the data of the nodePublishSecret into the files.
func (v *volume) deliver(ctx context.Context, secret map[string][]byte) {
	now := time.Now()
	v.secretErr = nil
	if !maps.EqualFunc(secret, v.record.Secret, bytes.Equal) {
		// The record goes first, or a restart could take the files back.
		rec := v.record
		rec.Secret = secret
		if v.secretErr = v.save(rec); v.secretErr == nil {
			v.secretSerial++
		}
	}
	v.deliveredAt = now
	if v.tenant.updates.Enter(ctx) != nil {
		v.notify(now)
		return
	}
	defer v.tenant.updates.Leave()
	v.refresh(now)
}
