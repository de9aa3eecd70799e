//go:build linux

package source

import (
	"context"
	"reflect"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/keymount/keymount/pkg/fault"
	"github.com/keymount/keymount/pkg/node/budget"
)

// freeFollowerBytes is what a Follower may keep before its namespace is charged.
const freeFollowerBytes = 8 << 10

// Follower keeps a chosen part of one pod current.
type Follower struct {
	pods   *Pods
	ref    PodRef
	keep   func(*corev1.Pod) *corev1.Pod
	notify func(since time.Time)
	claim  *budget.Claim
	ctx    context.Context
	cancel context.CancelFunc

	mu      sync.Mutex
	pod     *corev1.Pod
	version string
	err     error
	// resumed is whether files may already show a later version than a list's.
	resumed bool
	// confirming is whether a read is settling the version, and doubted whether it needs another.
	confirming, doubted bool
	// retrying is whether a timer will try again a version that did not fit.
	retrying bool
}

// Follow passes each version of a pod to keep, which returns a copy of what it
// needs, and calls notify when the State changes. Neither may block. Follow
// makes no request. Close must be called.
func (p *Pods) Follow(ref PodRef, keep func(*corev1.Pod) *corev1.Pod, notify func(since time.Time)) *Follower {
	f := &Follower{pods: p, ref: ref, keep: keep, notify: notify, claim: p.budget.Claim(ref.Namespace)}
	f.ctx, f.cancel = context.WithCancel(context.Background())
	p.mu.Lock()
	if p.followers[ref.UID] == nil {
		p.followers[ref.UID] = map[*Follower]struct{}{}
	}
	p.followers[ref.UID][f] = struct{}{}
	p.mu.Unlock()
	if pod := p.cached(ref.UID); pod != nil {
		f.takeIfLater(pod)
	}
	return f
}

// Close stops following.
func (f *Follower) Close() {
	f.cancel()
	f.claim.Release()
	p := f.pods
	p.mu.Lock()
	defer p.mu.Unlock()
	if delete(p.followers[f.ref.UID], f); len(p.followers[f.ref.UID]) == 0 {
		delete(p.followers, f.ref.UID)
	}
}

// Load reads the pod, unless the Follower has it from the cache.
func (f *Follower) Load(ctx context.Context) error {
	if f.State().Pod != nil {
		return nil
	}
	return f.pods.read(ctx, f.ref, true, func(pod *corev1.Pod) error {
		f.takeIfLater(pod)
		return nil
	})
}

// Resume is for files that an earlier driver wrote. The first list may be older
// than they are, so a read confirms it.
func (f *Follower) Resume() {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.resumed = true
}

// PodState is what a Follower has now.
type PodState struct {
	// Pod is what keep returned. The pointer changes only when its contents do.
	// It is nil until the pod has been seen.
	Pod *corev1.Pod
	// Err is why Pod is not current.
	Err error
	// WatchErr is why changes will not be noticed.
	WatchErr error
}

// State returns the Follower's state.
func (f *Follower) State() PodState {
	f.pods.mu.Lock()
	listed, watchErr := f.pods.listed, f.pods.watchErr
	f.pods.mu.Unlock()
	f.mu.Lock()
	defer f.mu.Unlock()
	state := PodState{Pod: f.pod, Err: f.err, WatchErr: watchErr}
	if f.pod == nil && f.err == nil && listed && !f.confirming {
		state.Err = fault.Errorf(fault.UnknownPod, "the pod is gone from the API server, so its fields cannot be read")
	}
	return state
}

// offer takes in a version from the server's cache. A list that is behind the
// Follower is either stale or from a restored etcd, and only a read can tell.
func (f *Follower) offer(pod *corev1.Pod, listed bool) {
	f.mu.Lock()
	doubt := f.confirming || listed && (older(pod.ResourceVersion, f.version) || f.resumed && f.version == "")
	if doubt {
		f.confirmSoon()
	}
	f.mu.Unlock()
	if !doubt && f.takeIfLater(pod) {
		f.notify(time.Now())
	}
}

// confirmSoon needs f.mu.
func (f *Follower) confirmSoon() {
	if !f.confirming {
		go f.confirm()
	}
	f.confirming, f.doubted = true, true
}

// retry reads again a pod that did not fit, since no event announces room in the budget.
func (f *Follower) retry() {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.retrying = false; f.ctx.Err() == nil && fault.Has(f.err, fault.Limit) {
		f.confirmSoon()
	}
}

// confirm reads the pod until no version has been offered during the read.
func (f *Follower) confirm() {
	var retry backoff
	for again := true; again && f.ctx.Err() == nil; {
		f.mu.Lock()
		f.doubted = false
		f.mu.Unlock()
		err := f.pods.read(f.ctx, f.ref, false, func(pod *corev1.Pod) error {
			f.mu.Lock()
			defer f.mu.Unlock()
			f.take(pod)
			return nil
		})
		f.mu.Lock()
		if err != nil {
			f.err = err
		}
		again = f.doubted || fault.ReasonOf(err) == fault.Unavailable
		f.confirming = again
		f.mu.Unlock()
		f.notify(time.Now())
		pause(f.ctx, retry.after(err), nil)
	}
}

func (f *Follower) takeIfLater(pod *corev1.Pod) (changed bool) {
	f.mu.Lock()
	defer f.mu.Unlock()
	return !older(pod.ResourceVersion, f.version) && f.take(pod)
}

// take needs f.mu. The claim never shrinks, so a change of the same size always fits.
func (f *Follower) take(pod *corev1.Pod) (changed bool) {
	var kept *corev1.Pod
	err := fault.Guard(func() error {
		kept = f.keep(pod)
		return f.claim.Grow(int64(kept.Size() + (len(kept.Labels)+len(kept.Annotations))*keyBytes - freeFollowerBytes))
	})
	if fault.Has(err, fault.Limit) && !f.retrying {
		f.retrying = true
		time.AfterFunc(wait.Jitter(refusedRetry, 1), f.retry)
	}
	changed = !sameReason(f.err, err)
	f.version, f.err = pod.ResourceVersion, err
	if err == nil && !reflect.DeepEqual(kept, f.pod) {
		f.pod, changed = kept, true
	}
	return changed
}
