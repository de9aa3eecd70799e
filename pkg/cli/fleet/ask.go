package fleet

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/keymount/keymount/pkg/status"
)

// askAgain is how soon an ask is repeated, in case another user's has replaced it.
const askAgain = time.Second

// question is an ask through one pod.
type question struct {
	pod      *Pod
	ask      string
	answered chan answer
}

type answer struct {
	report status.Report
	event  string
}

// askPods asks through each site's pod, as package status describes.
func (s *Scope) askPods(ctx context.Context, sites []*Site) error {
	if len(sites) == 0 {
		return nil
	}
	questions := map[types.UID]question{}
	for _, site := range sites {
		questions[types.UID(site.Pod.UID)] = question{site.Pod, rand.Text(), make(chan answer, 1)}
	}
	events, err := s.watches.CoreV1().Events(s.Namespace).Watch(ctx, metav1.ListOptions{FieldSelector: "reason=" + status.AnswerReason})
	if err != nil {
		return s.cannotAsk(err)
	}
	defer events.Stop()
	go deliver(events, questions)

	turns := make(chan struct{}, concurrency)
	var group sync.WaitGroup
	for _, site := range sites {
		group.Go(func() { site.Report, site.Err = s.askPod(ctx, questions[types.UID(site.Pod.UID)], turns) })
	}
	group.Wait()
	for _, site := range sites {
		if !apierrors.IsForbidden(site.Err) {
			return nil
		}
	}
	return s.cannotAsk(sites[0].Err)
}

func (s *Scope) cannotAsk(err error) error {
	return fmt.Errorf("asking the drivers takes the edit role in namespace %q, or pods/portforward in %q: %w", s.Namespace, s.opts.DriverNamespace, err)
}

// deliver hands each question its first answer, and ignores every other Event.
func deliver(events watch.Interface, questions map[types.UID]question) {
	for change := range events.ResultChan() {
		event, ok := change.Object.(*corev1.Event)
		if !ok || change.Type != watch.Added {
			continue
		}
		q, asked := questions[event.InvolvedObject.UID]
		if report, ok := status.ReadAnswer(q.ask, event.Annotations); asked && ok {
			select {
			case q.answered <- answer{report, event.Name}:
			default:
			}
		}
	}
}

// askPod holds a turn for each request, but not while it waits.
func (s *Scope) askPod(ctx context.Context, q question, turns chan struct{}) (status.Report, error) {
	patch := func(ctx context.Context, kind types.PatchType, change any) error {
		turns <- struct{}{}
		defer func() { <-turns }()
		body, err := json.Marshal(change)
		if err == nil {
			_, err = s.metadata.Resource(corev1.SchemeGroupVersion.WithResource("pods")).Namespace(s.Namespace).
				Patch(ctx, q.pod.Name, kind, body, metav1.PatchOptions{FieldManager: fieldManager})
		}
		return err
	}
	// The UID makes the patch fail on a later pod of the same name.
	ask := metav1.PartialObjectMetadata{ObjectMeta: metav1.ObjectMeta{UID: types.UID(q.pod.UID), Annotations: map[string]string{status.AskAnnotation: q.ask}}}
	// Tidying up is best effort: an ask that stays behind is not answered again, and an Event expires.
	tidy := context.WithoutCancel(ctx)
	var deadline <-chan time.Time
	for {
		if err := patch(ctx, types.MergePatchType, ask); err != nil {
			return status.Report{}, fmt.Errorf("the pod cannot be annotated: %w", err)
		}
		if deadline == nil {
			deadline = time.After(s.opts.Timeout)
			defer patch(tidy, types.JSONPatchType, withdrawal(q.ask)) //nolint:errcheck // Best effort.
		}
		select {
		case a := <-q.answered:
			turns <- struct{}{}
			_ = s.api.CoreV1().Events(s.Namespace).Delete(tidy, a.event, metav1.DeleteOptions{})
			<-turns
			return a.report, nil
		case <-time.After(wait.Jitter(askAgain, 1)):
			continue
		case <-deadline:
		case <-ctx.Done():
		}
		return status.Report{}, errors.New("its driver does not answer in time: it may be down, older than 0.2.0, or unable to write Events in this namespace")
	}
}

// withdrawal is the JSON patch that removes an ask, unless it is another's by now.
func withdrawal(ask string) []map[string]string {
	path := "/metadata/annotations/" + strings.ReplaceAll(status.AskAnnotation, "/", "~1")
	return []map[string]string{{"op": "test", "path": path, "value": ask}, {"op": "remove", "path": path}}
}
