//go:build linux

package volume

import (
	"cmp"
	"context"
	"errors"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/keymount/keymount/pkg/content/tree"
	"github.com/keymount/keymount/pkg/fault"
	"github.com/keymount/keymount/pkg/node/atomicdir"
	"github.com/keymount/keymount/pkg/node/tmpfs"
)

// writeRetry paces the retries of what no event will announce, such as room in
// the budget.
const writeRetry = time.Second

// notify schedules an update for a change at the given time, or for follow-up
// work if that is zero. Changes that come before it starts share it.
func (v *volume) notify(since time.Time) {
	select {
	case v.changed <- struct{}{}:
	default:
	}
	if v.dirty.CompareAndSwap(nil, &since) {
		v.tenant.schedule(v)
	}
}

// whenFree calls work under the target's lock.
func (v *volume) whenFree(work func()) {
	unlock, _ := v.m.lock(context.Background(), v.target) // The context never ends.
	defer unlock()
	work()
}

// update needs the target's lock.
func (v *volume) update() {
	if v.closed || v.spec.Frozen {
		return
	}
	_ = v.tenant.updates.Enter(context.Background()) // The context never ends.
	defer v.tenant.updates.Leave()
	v.refresh(*v.dirty.Swap(nil))
}

// refresh brings a running pod's files in line with its sources, or says why not.
func (v *volume) refresh(since time.Time) {
	in, watchErr, err := v.gather()
	var (
		t       *tree.Tree
		result  atomicdir.Result
		retry   time.Duration
		cleared bool
	)
	if err == nil {
		if t, err = v.render(in, true); err != nil && !v.rendered.isOf(in) {
			retry = wait.Jitter(writeRetry, 1)
		}
	}
	if err == nil {
		if err = v.guardPairs(); err != nil {
			t = nil
		}
	}
	if v.spec.ClearOnLoss && (fault.Has(err, fault.Forbidden) || fault.Has(err, fault.Missing)) {
		t, cleared = v.plan.Empty(), true
	}

	var writeErr error
	if t != nil {
		result, writeErr = v.write(t)
	}
	// Space that replaced generations are about to give back is no failure.
	postponed := fault.Has(writeErr, fault.Limit) && v.files.dir.Retiring()
	if v.files.tree != nil && v.files.tree != t {
		// The last good files may still have work left over.
		var settleErr error
		result, settleErr = v.write(v.files.tree)
		writeErr = cmp.Or(writeErr, settleErr)
	}
	containers := v.files.settle()
	if postponed {
		v.after(max(result.Again, time.Millisecond))
		return
	}
	v.updated(in, err, writeErr == nil && !containers.Behind)
	switch {
	case writeErr != nil && !errors.Is(writeErr, tmpfs.ErrNotMounted):
		retry = wait.Jitter(writeRetry, 1)
	case err == nil && writeErr == nil && !containers.Behind && containers.Err == nil:
		v.health.setCurrent(in.objects, v.deliveredAt)
		if result.Changed && !since.IsZero() {
			v.m.Metrics.UpdateDuration.Observe(time.Since(since).Seconds())
		}
	}
	announce := v.report(cmp.Or(err, writeErr, containers.Err, watchErr), cleared && writeErr == nil)
	v.after(result.Again, containers.Again, retry, announce)
}

func (v *volume) write(t *tree.Tree) (result atomicdir.Result, err error) {
	err = fault.Guard(func() error {
		result, err = v.files.write(t)
		return err
	})
	if result.Changed {
		v.m.Metrics.Writes.Inc()
	}
	return result, err
}

// after schedules an update after the shortest delay that is not zero.
func (v *volume) after(delays ...time.Duration) {
	var soonest time.Duration
	for _, delay := range delays {
		if delay > 0 && (soonest == 0 || delay < soonest) {
			soonest = delay
		}
	}
	switch {
	case soonest == 0:
	case v.timer == nil:
		v.timer = time.AfterFunc(soonest, func() { v.notify(time.Time{}) })
	default:
		v.timer.Reset(soonest)
	}
}
