//go:build linux

package reload

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/keymount/keymount/pkg/content/reload"
	"github.com/keymount/keymount/pkg/content/spec"
	"github.com/keymount/keymount/pkg/node/metrics"
	"github.com/keymount/keymount/pkg/node/record"
	"github.com/keymount/keymount/pkg/node/shared"
	"github.com/keymount/keymount/pkg/node/source"
	"github.com/keymount/keymount/pkg/status"
)

const (
	hup  = "- {container: app, signal: HUP}\n"
	post = "- {httpPost: {port: 80, path: /reload}}\n"
)

// node is a queue on a simulated clock, whose applications are functions.
type node struct {
	*testing.T
	queue *Queue

	mu       sync.Mutex
	apps     map[string]*app
	followed int
}

// app is a pod with the volumes a and b.
type app struct {
	*node
	ref    source.PodRef
	notify func()
	a, b   *Volume

	// Guarded by the node's lock.
	object *corev1.Pod
	answer func(context.Context, Job) error
	jobs   []Job
	events []string
}

func onNode(t *testing.T, test func(*node)) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		n := &node{T: t, apps: map[string]*app{}}
		n.queue = NewQueue(Config{
			Driver: spec.DriverName, Metrics: metrics.New(), Follow: n.follow, Event: n.event,
			NewCourier: func(shared.Semaphore) Courier { return n },
		})
		test(n)
		for _, p := range n.apps {
			p.leave()
		}
		assert.Zero(t, n.followed)
	})
}

func (n *node) locked(f func()) {
	n.mu.Lock()
	defer n.mu.Unlock()
	f()
}

func (n *node) follow(ref source.PodRef, notify func()) (func() *corev1.Pod, func()) {
	p := n.apps[ref.Name]
	p.notify = notify
	n.followed++
	return func() (object *corev1.Pod) {
		n.locked(func() { object = p.object })
		return object
	}, func() { n.followed-- }
}

func (n *node) event(about corev1.ObjectReference, _, reason, _ string) bool {
	n.locked(func() { n.apps[about.Name].events = append(n.apps[about.Name].events, reason) })
	return true
}

func (n *node) Deliver(ctx context.Context, job Job) (told bool, err error) {
	n.mu.Lock()
	p := n.apps[job.Pod.Name]
	p.jobs = append(p.jobs, job)
	answer := p.answer
	n.mu.Unlock()
	err = answer(ctx, job)
	return err == nil, err
}

func (n *node) Prepare(*corev1.Pod, []reload.Rule) {}

func (n *node) Close() {}

func (n *node) start(name, annotation string) *app {
	p := &app{node: n, ref: source.PodRef{Namespace: "shop", Name: name, UID: types.UID(name)}, notify: func() {}}
	n.locked(func() { n.apps[name] = p })
	p.answers(nil)
	p.annotate(annotation)
	p.join(nil, nil)
	p.a.Updated(seen("0"))
	p.b.Updated(Update{})
	return p
}

func (p *app) join(a, b *record.Reload) {
	p.a, p.b = p.queue.Join(p.ref, "a", a, func() {}), p.queue.Join(p.ref, "b", b, func() {})
}

func (p *app) leave() {
	p.a.Leave()
	p.b.Leave()
	synctest.Wait()
}

// restart does what a new driver does with the volumes' records.
func (p *app) restart() {
	a, b := p.a.Owed(), p.b.Owed()
	p.leave()
	p.join(a, b)
	p.a.Updated(Update{})
	p.b.Updated(Update{})
}

func (p *app) annotate(text string) {
	object := &corev1.Pod{Spec: corev1.PodSpec{Containers: []corev1.Container{{Name: "app"}}}}
	for _, name := range []string{"a", "b"} {
		object.Spec.Volumes = append(object.Spec.Volumes, corev1.Volume{Name: name, VolumeSource: corev1.VolumeSource{CSI: &corev1.CSIVolumeSource{Driver: spec.DriverName}}})
	}
	if text != "" {
		object.Annotations = map[string]string{spec.ReloadAnnotation: text}
	}
	object = keep(object)
	object.Name = p.ref.Name
	p.locked(func() { p.object = object })
	p.notify()
}

func (p *app) answers(err error) {
	p.locked(func() { p.answer = func(context.Context, Job) error { return err } })
}

// sent returns the jobs since the last call, after a while.
func (p *app) sent(after time.Duration) (jobs []Job) {
	time.Sleep(after)
	synctest.Wait()
	p.locked(func() { jobs, p.jobs = p.jobs, nil })
	return jobs
}

func (p *app) announced() (events []string) {
	synctest.Wait()
	p.locked(func() { events = slices.Clone(p.events) })
	return events
}

func seen(version string) Update {
	return Update{Seen: []Seen{{spec.Ref{Kind: spec.Secret, Name: "tls"}, version}}}
}

func write(v *Volume, update Update) {
	v.Changing()
	v.Updated(update)
}

func lags(v *Volume) (reasons []status.LagReason) {
	synctest.Wait()
	for _, lag := range v.Lags() {
		reasons = append(reasons, lag.Reason)
	}
	return reasons
}

var (
	pending = []status.LagReason{status.ReloadPending}
	failed  = []status.LagReason{status.ReloadFailed}
)

func TestOnlyACompleteChangeIsDeliveredAndAtOnce(t *testing.T) {
	onNode(t, func(n *node) {
		p := n.start("p", hup)
		p.a.Updated(seen("1"))
		p.restart()
		assert.Empty(t, p.sent(time.Hour))

		p.a.Changing()
		assert.Equal(t, pending, lags(p.a))
		p.a.Updated(Update{Incomplete: true})
		assert.Empty(t, p.sent(time.Hour))

		p.a.Updated(Update{})
		assert.Len(t, p.sent(0), 1)
		assert.Empty(t, lags(p.a))
		assert.Nil(t, p.a.Owed())
		assert.Empty(t, p.sent(time.Hour))
		assert.Empty(t, p.announced())
	})
}

func TestAVolumeThatDoesNotCountOwesNothing(t *testing.T) {
	onNode(t, func(n *node) {
		for _, p := range []*app{n.start("none", ""), n.start("other", "- {container: app, signal: HUP, volumes: [b]}")} {
			p.a.Changing()
			assert.Nil(t, p.a.Owed())
			p.a.Updated(Update{})
			assert.Empty(t, p.sent(time.Hour))
		}
	})
}

func TestVolumesOfOneObjectShareAReload(t *testing.T) {
	onNode(t, func(n *node) {
		p := n.start("p", hup)
		p.b.Updated(seen("0"))
		write(p.a, seen("1"))
		assert.Empty(t, p.sent(time.Second))
		write(p.b, seen("1"))
		jobs := p.sent(time.Minute)
		require.Len(t, jobs, 1)
		assert.Equal(t, []string{"a", "b"}, jobs[0].Volumes)

		write(p.a, seen("2"))
		assert.Empty(t, p.sent(time.Second))
		p.b.Updated(seen("2"))
		assert.Len(t, p.sent(0), 1, "the other volume's keys did not change")

		write(p.a, seen("3"))
		assert.Len(t, p.sent(pause+siblingWait), 1, "a volume that is stuck is not waited for long")
	})
}

func TestRapidChangesShareReloadsAndTheLastIsDelivered(t *testing.T) {
	onNode(t, func(n *node) {
		p := n.start("p", hup)
		for range 900 {
			write(p.a, Update{})
			time.Sleep(time.Millisecond)
		}
		last := p.a.Owed().InPlaceAt
		jobs := p.sent(time.Minute)
		assert.Len(t, jobs, int(time.Second/pause)+1)
		assert.Equal(t, last, jobs[len(jobs)-1].InPlaceAt)
	})
}

func TestAChangeDuringAnAttemptGetsAnother(t *testing.T) {
	onNode(t, func(n *node) {
		p := n.start("p", post)
		p.answer = func(context.Context, Job) error { time.Sleep(time.Second); return nil }
		write(p.a, Update{})
		assert.Len(t, p.sent(time.Second/2), 1)
		write(p.a, Update{})
		assert.Len(t, p.sent(time.Second), 1)
		assert.Equal(t, pending, lags(p.a))
		assert.Empty(t, p.sent(time.Minute))
		assert.Empty(t, lags(p.a))
	})
}

func TestAFailureBacksOffAndIsAnnounced(t *testing.T) {
	onNode(t, func(n *node) {
		p := n.start("p", post)
		p.answers(errors.New("status 500"))
		write(p.a, Update{})
		assert.Equal(t, failed, lags(p.a))
		assert.Len(t, p.sent(time.Minute), 9)
		assert.Len(t, p.sent(5*time.Minute), 10)
		assert.Equal(t, []string{"ReloadFailed"}, p.announced())
		p.sent(announceEvery)
		assert.Len(t, p.announced(), 2)

		p.answers(nil)
		p.a.Changing()
		assert.Equal(t, pending, lags(p.a), "the failure was about other files")
		p.a.Updated(Update{})
		assert.Len(t, p.sent(pause), 1)
		assert.Equal(t, "ReloadRecovered", p.announced()[2])
	})
}

func TestAStartingApplicationIsWaitedFor(t *testing.T) {
	onNode(t, func(n *node) {
		p := n.start("p", hup)
		p.answers(&EarlyError{errNotListening, false})
		write(p.a, Update{})
		p.sent(time.Hour)
		p.answers(&EarlyError{errNotListening, true})
		p.sent(grace / 2)
		assert.Equal(t, pending, lags(p.a))
		assert.Empty(t, p.announced())
		p.sent(grace)
		assert.Equal(t, failed, lags(p.a))
	})
}

func TestARestartRepeatsOnlyWhatWasNotDelivered(t *testing.T) {
	onNode(t, func(n *node) {
		p := n.start("p", hup+post)
		p.answer = func(_ context.Context, job Job) error {
			if job.Signal == "" {
				return errors.New("status 500")
			}
			return nil
		}
		p.a.Changing()
		p.restart()
		assert.Len(t, p.sent(0), 2, "the driver ended before it knew that the write was complete")

		p.answers(nil)
		p.restart()
		jobs := p.sent(time.Hour)
		require.Len(t, jobs, 1)
		assert.Equal(t, "/reload", jobs[0].Path)
	})
}

func TestAChangeIsKeptUntilThePodIsKnown(t *testing.T) {
	onNode(t, func(n *node) {
		for annotation, want := range map[string]int{hup: 1, "": 0} {
			p := n.start(fmt.Sprint(want), annotation)
			p.object = nil
			p.restart()
			write(p.a, Update{})
			assert.Equal(t, pending, lags(p.a))
			p.annotate(annotation)
			assert.Len(t, p.sent(time.Minute), want)
			assert.Nil(t, p.a.Owed())
		}
	})
}

func TestAnEditedAnnotationAppliesToWhatIsOwed(t *testing.T) {
	onNode(t, func(n *node) {
		p := n.start("p", "")
		write(p.a, Update{})
		p.annotate(hup)
		assert.Empty(t, p.sent(time.Minute), "an edit is no change")

		p.annotate("- {container: typo, signal: HUP}")
		assert.Equal(t, []string{"ReloadFailed"}, p.announced())
		assert.Empty(t, lags(p.a))
		write(p.a, Update{})
		assert.Empty(t, p.sent(time.Minute))
		assert.Equal(t, failed, lags(p.a))
		p.annotate(hup)
		assert.Len(t, p.sent(0), 1)

		p.answers(errors.New("refused"))
		write(p.a, Update{})
		p.sent(time.Minute)
		p.annotate("")
		assert.Empty(t, lags(p.a))
		assert.Empty(t, p.sent(time.Hour))
	})
}

func TestApplicationsThatHangDelayNoOther(t *testing.T) {
	onNode(t, func(n *node) {
		for i := range 100 {
			p := n.start(fmt.Sprint(i), post)
			p.answer = func(ctx context.Context, _ Job) error { <-ctx.Done(); return ctx.Err() }
			for range 10 {
				write(p.a, Update{})
				synctest.Wait()
			}
			assert.Len(t, p.sent(time.Second), 1, "one attempt at a time")
		}
		p := n.start("neighbour", post)
		write(p.a, Update{})
		assert.Len(t, p.sent(0), 1)
		assert.Empty(t, lags(p.a))
	})
}
