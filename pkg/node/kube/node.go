//go:build linux

package kube

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/watch"
)

// WatchNode follows a node as the driver. Its first event is the node as the
// server's cache has it, so no right but watch is needed.
func (c *Client) WatchNode(ctx context.Context, name string) (watch.Interface, error) {
	selector := fields.OneTermEqualSelector(metav1.ObjectNameField, name).String()
	return c.watch(ctx, c.own.Get().MaxRetries(0).Resource("nodes"), selector, metav1.ListOptions{ResourceVersion: "0"})
}

// RemoveTaint removes a node's taints of one key, and reports whether it had any.
// It fails, and removes none, if they have moved since the node was read.
func (c *Client) RemoveTaint(ctx context.Context, node *corev1.Node, key string) (bool, error) {
	var patch []map[string]string
	for i, taint := range slices.Backward(node.Spec.Taints) {
		if path := fmt.Sprint("/spec/taints/", i); taint.Key == key {
			patch = append(patch, map[string]string{"op": "test", "path": path + "/key", "value": key}, map[string]string{"op": "remove", "path": path})
		}
	}
	if patch == nil {
		return false, nil
	}
	body, err := json.Marshal(patch)
	if err == nil {
		_, err = do(ctx, c.own.Patch(types.JSONPatchType).MaxRetries(0).Resource("nodes").Name(node.Name).Body(body))
	}
	return true, err
}
