// Package fleet reads a cluster for status and wait: its pods, what its drivers
// say of their volumes, and the workloads that a rotation may have to restart.
package fleet

import (
	"context"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/metadata"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/pager"

	"github.com/keymount/keymount/pkg/content/access"
	"github.com/keymount/keymount/pkg/content/spec"
)

const (
	// concurrency is how many requests, or port-forwards, are open at once.
	concurrency = 32
	// livePods selects the pods that are on a node and have not finished.
	livePods = "spec.nodeName!=,status.phase!=Succeeded,status.phase!=Failed"
)

// Options say where the driver runs.
type Options struct {
	DriverName      string
	DriverNamespace string
	// Timeout is how long one request, or one driver, may take.
	Timeout time.Duration
}

// Client reads a cluster with its user's own rights.
type Client struct {
	opts     Options
	config   *rest.Config
	api      kubernetes.Interface
	metadata metadata.Interface
	// watches is api without its timeout.
	watches kubernetes.Interface
}

// NewClient makes no request.
func NewClient(config *rest.Config, opts Options) (_ *Client, err error) {
	c := &Client{opts: opts, config: rest.CopyConfig(config)}
	c.config.QPS = -1
	if c.watches, err = kubernetes.NewForConfig(c.config); err != nil {
		return nil, err
	}
	c.config.Timeout = opts.Timeout
	if c.api, err = kubernetes.NewForConfig(c.config); err != nil {
		return nil, err
	}
	c.metadata, err = metadata.NewForConfig(c.config)
	return c, err
}

// Object returns an object's metadata without fetching its data.
func (c *Client) Object(ctx context.Context, ref spec.Ref) (*metav1.ObjectMeta, error) {
	resource := corev1.SchemeGroupVersion.WithResource(access.Resource(ref.Kind))
	object, err := c.metadata.Resource(resource).Namespace(ref.Namespace).Get(ctx, ref.Name, metav1.GetOptions{})
	if err != nil {
		return nil, fmt.Errorf("reading %s: %w", ref, err)
	}
	return &object.ObjectMeta, nil
}

// PodsAt returns, by UID, a namespace's pods as they were at a resourceVersion.
// It fails once the API server has dropped that history, after 5 to 10 minutes.
func (c *Client) PodsAt(ctx context.Context, namespace, version string) (map[string]*Pod, error) {
	pods := map[string]*Pod{}
	options := metav1.ListOptions{ResourceVersion: version, ResourceVersionMatch: metav1.ResourceVersionMatchExact}
	err := c.eachPod(ctx, namespace, options, func(pod *corev1.Pod) { pods[string(pod.UID)] = NewPod(pod, c.opts.DriverName) })
	if err != nil {
		return nil, err
	}
	return pods, nil
}

func (c *Client) eachPod(ctx context.Context, namespace string, options metav1.ListOptions, visit func(*corev1.Pod)) error {
	pages := pager.New(func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
		return c.api.CoreV1().Pods(namespace).List(ctx, options)
	})
	err := pages.EachListItemWithAlloc(ctx, options, func(item runtime.Object) error {
		visit(item.(*corev1.Pod))
		return nil
	})
	if err != nil {
		return fmt.Errorf("listing pods: %w", err)
	}
	return nil
}
