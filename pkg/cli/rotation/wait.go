// Package rotation waits until nothing is known to hold an old version of some
// objects, which is when an old password can be revoked.
package rotation

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/keymount/keymount/pkg/cli/fleet"
	"github.com/keymount/keymount/pkg/content/spec"
)

const (
	firstPause = 100 * time.Millisecond
	maxPause   = 2 * time.Second
	// An ask through a pod costs the API server four writes.
	pausePerPod = 50 * time.Millisecond
	// Listing every pod is the costly request. A list serves for this many times as
	// long as it took, up to maxListAge.
	listAgeFactor = 20
	maxListAge    = 10 * time.Second
)

// Cluster is what Wait needs of a fleet.Scope.
type Cluster interface {
	Object(ctx context.Context, ref spec.Ref) (*metav1.ObjectMeta, error)
	Survey(ctx context.Context, objects []spec.Ref) (fleet.Survey, error)
	PodsAt(ctx context.Context, namespace, version string) (map[string]*fleet.Pod, error)
	Ask(ctx context.Context, sites []*fleet.Site) error

	WorkloadOf(ctx context.Context, pod *fleet.Pod) (fleet.Workload, error)
	Restart(ctx context.Context, w fleet.Workload, at time.Time) error
	Rollout(ctx context.Context, w fleet.Workload) (fleet.Rollout, error)
}

// Options say what to wait for.
type Options struct {
	Objects []spec.Ref
	Timeout time.Duration
	// FilesOnly judges nothing but the files of Keymount's volumes that follow their sources.
	FilesOnly bool
	// Restart rolls the workloads that nothing else can update.
	Restart bool
	// Observe is called after each round.
	Observe func(Progress)
}

// waiter is the state of one call of Wait.
type waiter struct {
	Options
	cluster   Cluster
	objects   []Object
	judge     judge
	restarter *restarter

	survey       fleet.Survey
	surveyExpiry time.Time
	verdicts     map[string]Verdict
}

// Wait looks until nothing is behind the versions that the objects have now, or
// until the timeout. It looks at least once.
func Wait(ctx context.Context, cluster Cluster, opts Options) (Progress, error) {
	deadline := time.Now().Add(opts.Timeout)
	w := &waiter{Options: opts, cluster: cluster, verdicts: map[string]Verdict{}}
	if err := w.begin(ctx); err != nil {
		return Progress{}, err
	}
	for delay := firstPause; ; delay = min(2*delay, maxPause) {
		// Later on, a site that cannot be asked is only behind.
		if err := w.ask(ctx); err != nil && delay == firstPause {
			return Progress{}, err
		}
		progress := w.progress(ctx)
		w.Observe(progress)
		if len(progress.Behind) == 0 || !time.Now().Before(deadline) || !pause(ctx, min(w.rest(delay), time.Until(deadline))) {
			return progress, nil
		}
		if !time.Now().Before(w.surveyExpiry) {
			_ = w.resurvey(ctx) // The old list can only keep the wait going.
		}
	}
}

// begin reads the objects and then the pods, so a pod that the list lacks starts
// on these versions or later ones.
func (w *waiter) begin(ctx context.Context) error {
	w.judge = judge{changes: map[spec.Ref]*change{}, filesOnly: w.FilesOnly, deliveries: map[[2]string]delivery{}, stuckSince: map[[2]string]time.Time{}}
	listed := map[string]bool{}
	for _, ref := range w.Objects {
		c, err := readChange(ctx, w.cluster, ref)
		if err != nil {
			return err
		}
		c.listed, w.judge.changes[ref] = listed, c
		w.objects = append(w.objects, Object{string(ref.Kind), ref.Namespace, ref.Name, c.version})
	}
	w.restarter = newRestarter(w.cluster, slices.Collect(maps.Values(w.judge.changes)))
	err := w.resurvey(ctx)
	for _, pod := range w.survey.Pods {
		listed[pod.UID] = true
	}
	return err
}

func (w *waiter) resurvey(ctx context.Context) error {
	began := time.Now()
	survey, err := w.cluster.Survey(ctx, w.Objects)
	if err == nil {
		w.survey = survey
	}
	w.surveyExpiry = time.Now().Add(min(listAgeFactor*time.Since(began), maxListAge))
	return err
}

// open lists the sites whose answer can still matter.
func (w *waiter) open() []*fleet.Site {
	return slices.DeleteFunc(slices.Clone(w.survey.Sites), func(s *fleet.Site) bool {
		// Files never go backwards, and a frozen volume changes only by going.
		verdict, asked := w.verdicts[s.Key()]
		return asked && !slices.ContainsFunc(verdict.Behind, func(e Entry) bool { return s.Pod == nil || !e.final })
	})
}

// rest lengthens a pause by the pods that are to be asked after it.
func (w *waiter) rest(delay time.Duration) time.Duration {
	pods := slices.DeleteFunc(w.open(), func(s *fleet.Site) bool { return s.Pod == nil })
	return max(delay, time.Duration(len(pods))*pausePerPod)
}

// ask judges the open sites anew.
func (w *waiter) ask(ctx context.Context) error {
	open := w.open()
	err := w.cluster.Ask(ctx, open)
	for _, s := range open {
		s.Err = cmp.Or(s.Err, err)
		w.verdicts[s.Key()] = w.judge.site(s)
	}
	return err
}

// progress adds up the verdicts, and restarts what they call for.
func (w *waiter) progress(ctx context.Context) Progress {
	p := Progress{Objects: w.objects, Verdict: Verdict{Current: []Entry{}, Behind: []Entry{}, Frozen: []Entry{}}}
	for _, s := range w.survey.Sites {
		p.merge(w.verdicts[s.Key()])
	}
	p.merge(w.judge.copies(w.survey.Pods))
	for i := range p.Behind {
		if e := &p.Behind[i]; e.Restart && w.Restart {
			e.Reason += "; " + w.restarter.restart(ctx, e.pod)
		} else if e.Restart {
			e.Reason += "; " + remedy(e.pod)
		}
	}
	p.Behind = append(p.Behind, w.restarter.rolling(ctx)...)
	p.Restarted = w.restarter.restarted
	return p
}

// pause sleeps, and is false if ctx ended first.
func pause(ctx context.Context, d time.Duration) bool {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(d):
		return true
	}
}
