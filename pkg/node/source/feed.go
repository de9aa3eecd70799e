//go:build linux

package source

import (
	"context"
	"math"
	"sync"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/tools/cache"
	"k8s.io/klog/v2"

	"github.com/keymount/keymount/pkg/fault"
	"github.com/keymount/keymount/pkg/node/kube"
)

// Each wait is one to two times its figure, so that nodes do not move in step.
const (
	// outageRetry costs no request while a kube.Breaker is open.
	outageRetry = 200 * time.Millisecond
	// refusedRetry is where the wait ends up for what time is unlikely to cure,
	// such as a 403.
	refusedRetry = 12 * time.Second
	// watchLifetime is kubelet's.
	watchLifetime = 30 * time.Minute
	// steadyAfter is when a watch has lasted long enough to end the back-off.
	steadyAfter = 10 * time.Second
)

// backoff paces the retries of one job.
type backoff struct{ delay time.Duration }

// after returns how long to wait after an attempt, which is zero for a success.
func (b *backoff) after(err error) time.Duration {
	switch {
	case err == nil:
		b.delay = 0
		return 0
	case fault.ReasonOf(err) == fault.Unavailable:
		return wait.Jitter(outageRetry, 1)
	}
	return b.longer()
}

func (b *backoff) longer() time.Duration {
	b.delay = min(max(2*b.delay, outageRetry), refusedRetry)
	return wait.Jitter(b.delay, 1)
}

// pause waits for a delay, unless hurried, which may be nil, or ctx ends it.
func pause(ctx context.Context, delay time.Duration, hurried <-chan struct{}) {
	if delay > 0 {
		select {
		case <-time.After(delay):
		case <-hurried:
		case <-ctx.Done():
		}
	}
}

// feedTarget is what a feed keeps current.
type feedTarget interface {
	cache.ReflectorStore
	list(ctx context.Context) (runtime.Object, error)
	watch(ctx context.Context, options metav1.ListOptions) (watch.Interface, error)
	// watchFailed is told why changes are not noticed, or with nil that they are.
	watchFailed(err error)
}

// feed is a Reflector and its ListerWatcher. A Reflector alone would retry a
// 401 or 403 in silence, and serve old data meanwhile.
type feed struct {
	target feedTarget
	// hurried cuts a wait short.
	hurried chan struct{}

	// Only the Reflector uses these, one call at a time.
	retry backoff
	// notBefore holds back the next list.
	notBefore time.Time
}

func newFeed(target feedTarget) *feed {
	return &feed{target: target, hurried: make(chan struct{}, 1)}
}

func (f *feed) run(ctx context.Context) {
	ctx = kube.Quiet(ctx)
	cache.NewReflectorWithOptions(cache.ToListWatcherWithWatchListSemantics(&cache.ListWatch{
		ListWithContextFunc: f.list, WatchFuncWithContext: f.watch,
	}, f), nil, f.target, cache.ReflectorOptions{
		Name:            "source",
		Logger:          new(klog.FromContext(ctx)),
		MinWatchTimeout: watchLifetime,
		Backoff:         &wait.Backoff{Duration: outageRetry / 4, Factor: 2, Cap: outageRetry, Steps: math.MaxInt32, Jitter: 1},
	}).RunWithContext(ctx)
}

// IsWatchListSemanticsUnSupported keeps the Reflector to a list and a watch.
// Many servers refuse a streaming list, and it is gathered whole in memory.
func (*feed) IsWatchListSemanticsUnSupported() bool { return true }

// hurry is for when the cause of a refusal may have gone.
func (f *feed) hurry() {
	select {
	case f.hurried <- struct{}{}:
	default:
	}
}

// list ignores the Reflector's version, which a restored etcd never reaches.
func (f *feed) list(ctx context.Context, _ metav1.ListOptions) (runtime.Object, error) {
	pause(ctx, time.Until(f.notBefore), f.hurried)
	list, err := f.target.list(ctx)
	return list, f.failed(err)
}

func (f *feed) watch(ctx context.Context, options metav1.ListOptions) (watch.Interface, error) {
	// The deadline is for a server that never ends the watch.
	ctx, cancel := context.WithTimeout(ctx, time.Duration(*options.TimeoutSeconds)*time.Second+time.Minute)
	w, err := f.target.watch(ctx, options)
	if err != nil {
		cancel()
		return nil, f.failed(err)
	}
	f.target.watchFailed(nil)
	opened := time.Now()
	return afterStop(w, func() {
		cancel()
		// A server can accept every watch and then send only an error.
		if time.Since(opened) > steadyAfter {
			f.retry.after(nil)
		} else {
			f.notBefore = time.Now().Add(f.retry.longer())
		}
	}), nil
}

func (f *feed) failed(err error) error {
	if err == nil {
		return nil
	}
	f.target.watchFailed(err)
	if fault.ReasonOf(err) != fault.Unavailable {
		f.notBefore = time.Now().Add(f.retry.longer())
	}
	return err
}

// afterStop returns w, and calls done once it has been stopped.
func afterStop(w watch.Interface, done func()) watch.Interface {
	return stopHook{w, sync.OnceFunc(done)}
}

type stopHook struct {
	watch.Interface
	done func()
}

func (h stopHook) Stop() {
	h.Interface.Stop()
	h.done()
}
