package harness

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"strconv"
	"time"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/status"
	corev1 "k8s.io/api/core/v1"
)

// TokensKey is where kubelet puts a pod's tokens, in the volume context or the secrets.
const TokensKey = "csi.storage.k8s.io/serviceAccount.tokens"

// Kubelet calls a CSI node plugin as kubelet does for an inline volume. It
// works with any plugin and any API server.
type Kubelet struct {
	csi.NodeClient
	csi.IdentityClient
	// Dir is kubelet's root directory.
	Dir string

	conn *grpc.ClientConn
}

// Volume is an inline volume of a pod, with what kubelet fetches for it.
type Volume struct {
	// Pod needs its UID, and a csi volume called Name.
	Pod  *corev1.Pod
	Name string
	// Token is the pod's ServiceAccount token. If it is empty, none is sent.
	Token        string
	TokenExpires time.Time
	// Secrets is the content of the nodePublishSecretRef.
	Secrets map[string]string
}

// Dial connects to a gRPC socket. It reconnects promptly after a restart.
func Dial(socket string, options ...grpc.DialOption) (*grpc.ClientConn, error) {
	return grpc.NewClient("unix://"+socket, append(options,
		grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithConnectParams(grpc.ConnectParams{
			Backoff:           backoff.Config{BaseDelay: 5 * time.Millisecond, Multiplier: 1.5, MaxDelay: 100 * time.Millisecond},
			MinConnectTimeout: time.Minute,
		}))...)
}

// NewKubelet returns a client of the plugin at the socket, which need not be listening yet.
func NewKubelet(dir, socket string, options ...grpc.DialOption) (*Kubelet, error) {
	conn, err := Dial(socket, options...)
	if err != nil {
		return nil, err
	}
	return &Kubelet{csi.NewNodeClient(conn), csi.NewIdentityClient(conn), dir, conn}, nil
}

// Close closes the connection.
func (k *Kubelet) Close() error { return k.conn.Close() }

// AwaitPlugin returns once the plugin answers.
func (k *Kubelet) AwaitPlugin(ctx context.Context) error {
	for {
		k.conn.ResetConnectBackoff()
		_, err := k.GetPluginInfo(ctx, &csi.GetPluginInfoRequest{}, grpc.WaitForReady(true))
		// The call can go out on the connection to a plugin that has just been killed.
		if status.Code(err) != codes.Unavailable {
			return err
		}
	}
}

// ID is the volume handle that kubelet makes up.
func (v *Volume) ID() string {
	return fmt.Sprintf("csi-%x", sha256.Sum256([]byte(string(v.Pod.UID)+v.Name)))
}

// Target is where kubelet has the volume mounted.
func (k *Kubelet) Target(v *Volume) string {
	return filepath.Join(k.Dir, "pods", string(v.Pod.UID), "volumes", "kubernetes.io~csi", v.Name, "mount")
}

// PublishRequest creates the target's parent and returns the request that kubelet would send.
func (k *Kubelet) PublishRequest(v *Volume) (*csi.NodePublishVolumeRequest, error) {
	var source *corev1.CSIVolumeSource
	for _, volume := range v.Pod.Spec.Volumes {
		if volume.Name == v.Name {
			source = volume.CSI
		}
	}
	if source == nil {
		return nil, fmt.Errorf("pod %q has no csi volume %q", v.Pod.Name, v.Name)
	}

	attributes := map[string]string{}
	maps.Copy(attributes, source.VolumeAttributes)
	maps.Copy(attributes, map[string]string{
		"csi.storage.k8s.io/ephemeral":           "true",
		"csi.storage.k8s.io/pod.name":            v.Pod.Name,
		"csi.storage.k8s.io/pod.namespace":       v.Pod.Namespace,
		"csi.storage.k8s.io/pod.uid":             string(v.Pod.UID),
		"csi.storage.k8s.io/serviceAccount.name": cmp.Or(v.Pod.Spec.ServiceAccountName, "default"),
	})
	if v.Token != "" {
		attributes[TokensKey] = fmt.Sprintf(`{"":{"token":%q,"expirationTimestamp":%q}}`, v.Token, v.TokenExpires.UTC().Format(time.RFC3339))
	}
	mount := &csi.VolumeCapability_MountVolume{}
	if security := v.Pod.Spec.SecurityContext; security != nil && security.FSGroup != nil {
		mount.VolumeMountGroup = strconv.FormatInt(*security.FSGroup, 10)
	}
	return &csi.NodePublishVolumeRequest{
		VolumeId:      v.ID(),
		TargetPath:    k.Target(v),
		Readonly:      source.ReadOnly != nil && *source.ReadOnly,
		VolumeContext: attributes,
		Secrets:       v.Secrets,
		VolumeCapability: &csi.VolumeCapability{
			AccessType: &csi.VolumeCapability_Mount{Mount: mount},
			AccessMode: &csi.VolumeCapability_AccessMode{Mode: csi.VolumeCapability_AccessMode_SINGLE_NODE_WRITER},
		},
	}, os.MkdirAll(filepath.Dir(k.Target(v)), 0o750)
}

// UnpublishRequest returns the request that kubelet would send.
func (k *Kubelet) UnpublishRequest(v *Volume) *csi.NodeUnpublishVolumeRequest {
	return &csi.NodeUnpublishVolumeRequest{VolumeId: v.ID(), TargetPath: k.Target(v)}
}

// Publish publishes or republishes the volume, once.
func (k *Kubelet) Publish(ctx context.Context, v *Volume) error {
	request, err := k.PublishRequest(v)
	if err == nil {
		_, err = k.NodePublishVolume(ctx, request)
	}
	return err
}

// Unpublish unpublishes the volume, once. Like kubelet it then removes the
// target's parent, and fails if the plugin left anything there.
func (k *Kubelet) Unpublish(ctx context.Context, v *Volume) error {
	if _, err := k.NodeUnpublishVolume(ctx, k.UnpublishRequest(v)); err != nil {
		return err
	}
	if err := os.Remove(filepath.Dir(k.Target(v))); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}
