package fleet

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"

	authorizationv1 "k8s.io/api/authorization/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/keymount/keymount/pkg/content/spec"
)

const driverLabel = "app.kubernetes.io/name=keymount"

// Scope is the part of a cluster that a command looks at, and its way to the drivers.
type Scope struct {
	*Client
	// Namespace is empty for all namespaces.
	Namespace string
	// ThroughPods is set for a user who may not reach the drivers' own pods.
	ThroughPods bool
}

// Scope returns the wanted namespace, or with "" all of them, if the user's
// rights go that far, and otherwise the user's own namespace.
func (c *Client) Scope(ctx context.Context, wanted, own string) *Scope {
	var listsPods, listsDrivers, forwards bool
	var reviews sync.WaitGroup
	reviews.Go(func() { listsPods = c.mayUsePods(ctx, wanted, "list", "") })
	reviews.Go(func() { listsDrivers = c.mayUsePods(ctx, c.opts.DriverNamespace, "list", "") })
	reviews.Go(func() { forwards = c.mayUsePods(ctx, c.opts.DriverNamespace, "create", "portforward") })
	reviews.Wait()

	s := &Scope{Client: c, Namespace: wanted}
	// Pods are asked in one namespace only.
	if s.ThroughPods = own != "" && (!listsDrivers || !forwards); s.ThroughPods || !listsPods {
		s.Namespace = own
	}
	return s
}

// mayUsePods is false only on a clear no, so that a failed review narrows nothing.
func (c *Client) mayUsePods(ctx context.Context, namespace, verb, subresource string) bool {
	review, err := c.api.AuthorizationV1().SelfSubjectAccessReviews().Create(ctx, &authorizationv1.SelfSubjectAccessReview{
		Spec: authorizationv1.SelfSubjectAccessReviewSpec{
			ResourceAttributes: &authorizationv1.ResourceAttributes{Namespace: namespace, Verb: verb, Resource: "pods", Subresource: subresource},
		},
	}, metav1.CreateOptions{})
	return err != nil || review.Status.Allowed
}

// Survey is one list of a scope's pods.
type Survey struct {
	// Pods are on a node and have not finished.
	Pods []*Pod
	// Sites are what to ask about their Keymount volumes, in order.
	Sites []*Site
}

// Survey lists the scope's pods. An ask through a pod costs several writes, so
// if objects are named, a pod whose volumes read none of them is no site.
func (s *Scope) Survey(ctx context.Context, objects []spec.Ref) (Survey, error) {
	drivers, err := s.drivers(ctx)
	if err != nil {
		return Survey{}, err
	}
	var survey Survey
	sites := map[string]*Site{}
	if s.Namespace == "" {
		for node, driver := range drivers {
			sites[node] = &Site{Node: node, driver: driver}
		}
	}
	err = s.eachPod(ctx, s.Namespace, metav1.ListOptions{FieldSelector: livePods}, func(full *corev1.Pod) {
		pod := NewPod(full, s.opts.DriverName)
		survey.Pods = append(survey.Pods, pod)
		if len(pod.Volumes) == 0 || s.ThroughPods && len(objects) > 0 && !pod.mayRead(full, objects) {
			return
		}
		site := &Site{Node: pod.Node, driver: drivers[pod.Node]}
		if s.ThroughPods {
			site.Pod = pod
		}
		site = cmp.Or(sites[site.Key()], site)
		site.Pods = append(site.Pods, pod)
		sites[site.Key()] = site
	})
	for _, key := range slices.Sorted(maps.Keys(sites)) {
		survey.Sites = append(survey.Sites, sites[key])
	}
	return survey, err
}

// drivers returns each node's newest driver pod.
func (s *Scope) drivers(ctx context.Context) (map[string]*corev1.Pod, error) {
	drivers := map[string]*corev1.Pod{}
	if s.ThroughPods {
		return drivers, nil
	}
	err := s.eachPod(ctx, s.opts.DriverNamespace, metav1.ListOptions{FieldSelector: livePods, LabelSelector: driverLabel}, func(pod *corev1.Pod) {
		if other := drivers[pod.Spec.NodeName]; other == nil || other.CreationTimestamp.Before(&pod.CreationTimestamp) {
			drivers[pod.Spec.NodeName] = pod
		}
	})
	if apierrors.IsForbidden(err) {
		err = fmt.Errorf("%w; only the cluster's operator can see every namespace", err)
	} else if err == nil && len(drivers) == 0 {
		err = fmt.Errorf("namespace %q has no pod labelled %s; if the driver is elsewhere, set --driver-namespace", s.opts.DriverNamespace, driverLabel)
	}
	return drivers, err
}

// Ask sets Report or Err on each site. It fails if the user may not ask at all.
func (s *Scope) Ask(ctx context.Context, sites []*Site) error {
	if s.ThroughPods {
		return s.askPods(ctx, sites)
	}
	s.askNodes(ctx, sites)
	return nil
}
