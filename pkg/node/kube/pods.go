//go:build linux

package kube

import (
	"bufio"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"

	"google.golang.org/protobuf/encoding/protowire"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/rest"

	"github.com/keymount/keymount/pkg/content/access"
)

// maxPodBytes is beyond what etcd stores.
const maxPodBytes = 16 << 20

func (c *Client) podRequest() *rest.Request {
	return c.get(Caller{Reader: access.Driver}).Resource("pods")
}

// GetPod reads a pod as the driver.
func (c *Client) GetPod(ctx context.Context, namespace, name string) (*corev1.Pod, error) {
	obj, err := do(ctx, c.podRequest().Namespace(namespace).Name(name))
	pod, ok := obj.(*corev1.Pod)
	if err == nil && !ok {
		err = fmt.Errorf("the API server sent a %T", obj)
	}
	return pod, err
}

// onNode leaves out finished pods: they have no volumes, and a tenant can leave
// any number of them.
func onNode(node string) string {
	return fields.AndSelectors(
		fields.OneTermEqualSelector("spec.nodeName", node),
		fields.OneTermNotEqualSelector("status.phase", string(corev1.PodFailed)),
		fields.OneTermNotEqualSelector("status.phase", string(corev1.PodSucceeded)),
	).String()
}

// WatchPods follows the pods of a node as the driver.
func (c *Client) WatchPods(ctx context.Context, node string, options metav1.ListOptions) (watch.Interface, error) {
	return c.watch(ctx, c.podRequest(), onNode(node), options)
}

// ListPods passes each pod of a node to use, and returns the version to watch
// from. It reads the server's watch cache, which may be stale and ignores page
// sizes, so it decodes the answer as it arrives and holds one pod at a time.
func (c *Client) ListPods(ctx context.Context, node string, use func(*corev1.Pod)) (version string, err error) {
	ctx, cancel := context.WithTimeout(Quiet(ctx), 2*requestTimeout)
	defer cancel()
	options := &metav1.ListOptions{FieldSelector: onNode(node), ResourceVersion: "0"}
	body, err := c.podRequest().VersionedParams(options, c.parameters).SetHeader("Accept", protobuf).Stream(ctx)
	if err != nil {
		return "", err
	}
	defer body.Close()
	return decodePodList(body, use)
}

// decodePodList reads Kubernetes' protobuf envelope: "k8s\0", then a message
// whose field 2 is the list, whose field 1 is its metadata and field 2 a pod.
func decodePodList(body io.Reader, use func(*corev1.Pod)) (version string, err error) {
	var magic [4]byte
	if _, err := io.ReadFull(body, magic[:]); err != nil || string(magic[:]) != "k8s\x00" {
		return "", errors.Join(errors.New("the list of pods is not in protobuf"), err)
	}
	var listMeta metav1.ListMeta
	err = eachField(body, func(number protowire.Number, list *io.LimitedReader) error {
		if number != 2 {
			return nil
		}
		return eachField(list, func(number protowire.Number, item *io.LimitedReader) error {
			if item.N < 0 || item.N > maxPodBytes {
				return errors.New("the list of pods has an entry of an impossible size")
			}
			data := make([]byte, item.N)
			if _, err := io.ReadFull(item, data); err != nil {
				return err
			}
			if number == 1 {
				return listMeta.Unmarshal(data)
			}
			pod := &corev1.Pod{}
			if err := pod.Unmarshal(data); err != nil {
				return err
			}
			trim(pod)
			use(pod)
			return nil
		})
	})
	if err == nil && listMeta.ResourceVersion == "" {
		err = errors.New("the list of pods has no version")
	}
	return listMeta.ResourceVersion, err
}

// eachField visits a protobuf message whose fields all have a length.
func eachField(message io.Reader, visit func(protowire.Number, *io.LimitedReader) error) error {
	in := bufio.NewReader(message)
	for {
		tag, err := binary.ReadUvarint(in)
		if errors.Is(err, io.EOF) {
			return nil
		}
		size, sizeErr := binary.ReadUvarint(in)
		number, kind := protowire.DecodeTag(tag)
		if err != nil || sizeErr != nil || kind != protowire.BytesType {
			return errors.Join(errors.New("the list of pods is damaged"), err, sizeErr)
		}
		field := &io.LimitedReader{R: in, N: int64(size)}
		if err := visit(number, field); err != nil {
			return err
		}
		if _, err := io.Copy(io.Discard, field); err != nil || field.N != 0 {
			return errors.Join(io.ErrUnexpectedEOF, err)
		}
	}
}
