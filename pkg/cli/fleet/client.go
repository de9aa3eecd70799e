// Package fleet finds a cluster's driver pods and asks them for their volumes.
package fleet

import (
	"context"
	"encoding/json"
	"fmt"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/client-go/rest"

	"github.com/keymount/keymount/pkg/content/spec"
)

const pageSize = "500"

// Options say where the driver runs.
type Options struct {
	DriverName      string
	DriverNamespace string
	// Timeout is how long one request, or one node, may take.
	Timeout time.Duration
}

// Client reads a cluster as its operator.
type Client struct {
	opts   Options
	config *rest.Config
	api    *rest.RESTClient
}

// NewClient makes no request.
func NewClient(config *rest.Config, opts Options) (*Client, error) {
	scheme := runtime.NewScheme()
	if err := corev1.AddToScheme(scheme); err != nil {
		return nil, err
	}
	config = rest.CopyConfig(config)
	config.APIPath, config.GroupVersion = "/api", &corev1.SchemeGroupVersion
	config.NegotiatedSerializer = serializer.NewCodecFactory(scheme).WithoutConversion()
	config.AcceptContentTypes = runtime.ContentTypeProtobuf + "," + runtime.ContentTypeJSON
	config.QPS, config.Timeout = -1, opts.Timeout
	api, err := rest.RESTClientFor(config)
	if err != nil {
		return nil, err
	}
	return &Client{opts: opts, config: config, api: api}, nil
}

// Version returns an object's resourceVersion without fetching its data.
func (c *Client) Version(ctx context.Context, ref spec.Ref) (string, error) {
	result := c.api.Get().Namespace(ref.Namespace).Resource(strings.ToLower(string(ref.Kind))+"s").Name(ref.Name).
		SetHeader("Accept", "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1").Do(ctx)
	var object metav1.PartialObjectMetadata
	body, _ := result.Raw()
	err := result.Error()
	if err == nil {
		err = json.Unmarshal(body, &object)
	}
	if err != nil {
		return "", fmt.Errorf("reading %s: %w", ref, err)
	}
	return object.ResourceVersion, nil
}

// eachPod visits the pods that are on a node and have not finished.
func (c *Client) eachPod(ctx context.Context, namespace, labels string, visit func(*corev1.Pod)) error {
	for next := ""; ; {
		var page corev1.PodList
		err := c.api.Get().Namespace(namespace).Resource("pods").
			Param("fieldSelector", "spec.nodeName!=,status.phase!=Succeeded,status.phase!=Failed").
			Param("labelSelector", labels).Param("limit", pageSize).Param("continue", next).Do(ctx).Into(&page)
		if err != nil {
			return fmt.Errorf("listing pods: %w", err)
		}
		for i := range page.Items {
			visit(&page.Items[i])
		}
		if next = page.Continue; next == "" {
			return nil
		}
	}
}
