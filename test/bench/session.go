package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"github.com/keymount/keymount/test/cluster"
	"github.com/keymount/keymount/test/harness"
)

const (
	// nodeName is a node that no kubelet serves.
	nodeName = "bench"
	// nodeToken is that node's credential, as test/node/boot sets it.
	nodeToken = "bench"
	// companionName is the volume that names a pod's Secrets, so that the node may read them.
	companionName = "source"
	// settleTime lets a driver finish what it does after answering.
	settleTime = 100 * time.Millisecond
)

// session is a fresh driver, and a tenant for whose pods it plays kubelet.
type session struct {
	*tenant
	*process
	peer    peer
	socket  *harness.Kubelet
	volumes []*volume
	// asPod is the API as the first pod sees it.
	asPod, asNode kubernetes.Interface
}

// volume has its requests ready, so that only the calls are timed.
type volume struct {
	pod       *corev1.Pod
	dir       string
	publish   *csi.NodePublishVolumeRequest
	unpublish *csi.NodeUnpublishVolumeRequest
	published bool
}

// withSession runs measure against one driver.
func (b *bench) withSession(ctx context.Context, p peer, w workload, measure func(*session) error) (err error) {
	s := &session{peer: p}
	if s.tenant, err = b.newTenant(ctx, w); err != nil {
		return err
	}
	dir := filepath.Join(b.dir, s.namespace)
	defer func() {
		if s.process != nil {
			err = errors.Join(err, context.Cause(s.alive))
			s.stop()
		}
		err = errors.Join(err, unmountAll(dir), s.remove(ctx, 0),
			b.CoreV1().Nodes().Delete(context.WithoutCancel(ctx), nodeName, metav1.DeleteOptions{}))
	}()
	// Pods on a node that does not exist would be collected.
	if err := create(ctx, b.CoreV1().Nodes(), &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: nodeName}}); err != nil && !apierrors.IsAlreadyExists(err) {
		return err
	}
	if err := os.Mkdir(dir, 0o750); err != nil {
		return err
	}
	if !p.ours {
		s.file, s.attributes = p.File, s.peerAttributes
	} else if err := s.describeKeymount(ctx, dir); err != nil {
		return err
	}
	if s.asNode, err = s.clientWith(nodeToken); err != nil {
		return err
	}
	if s.socket, err = harness.NewKubelet(dir, s.peer.Socket); err != nil {
		return err
	}
	defer s.socket.Close()

	s.volumes = make([]*volume, w.pods)
	return inOrder(
		func() error { return each(w.pods, concurrency, func(i int) error { return s.addVolume(ctx, i) }) },
		func() error { return s.startDriver(ctx) },
		func() error { return s.awaitDriver(ctx) },
		func() error { return s.applyPeerManifests(ctx) },
		func() error { return cluster.Until(ctx, func() error { return s.get(ctx, new(samples), 1) }) },
		func() error { return sleep(ctx, 3*settleTime) },
		func() error { return measure(s) },
	)
}

func (s *session) expand(text string) string {
	return strings.NewReplacer("${NAMESPACE}", s.namespace, "${SECRET}", secretName(0)).Replace(text)
}

func (s *session) peerAttributes(int) map[string]string {
	attributes := map[string]string{}
	for name, value := range s.peer.Attributes {
		attributes[name] = s.expand(value)
	}
	return attributes
}

func (s *session) applyPeerManifests(ctx context.Context) error {
	if s.peer.Manifests == "" {
		return nil
	}
	return s.Apply(ctx, s.namespace, s.expand(s.peer.Manifests))
}

func (b *bench) clientWith(token string) (kubernetes.Interface, error) {
	config := rest.AnonymousClientConfig(b.Config)
	config.BearerToken = token
	return kubernetes.NewForConfig(config)
}

// addCompanion lets the node read the Secrets that a pod's volume names. A volume
// of one whole Secret becomes what the label makes of it.
func addCompanion(pod *corev1.Pod) {
	csi, companion := pod.Spec.Volumes[0].CSI, corev1.Volume{Name: companionName}
	if name, whole := csi.VolumeAttributes["secretName"]; whole && len(csi.VolumeAttributes) == 1 {
		csi.VolumeAttributes, companion.Secret = map[string]string{"from": companionName}, &corev1.SecretVolumeSource{SecretName: name}
	} else {
		companion.Projected = &corev1.ProjectedVolumeSource{}
		for _, name := range slices.Compact(secretNames.FindAllString(fmt.Sprint(csi.VolumeAttributes), -1)) {
			secret := &corev1.SecretProjection{LocalObjectReference: corev1.LocalObjectReference{Name: name}}
			companion.Projected.Sources = append(companion.Projected.Sources, corev1.VolumeProjection{Secret: secret})
		}
	}
	pod.Spec.Volumes = append(pod.Spec.Volumes, companion)
}

func (s *session) addVolume(ctx context.Context, i int) error {
	pod := s.pod(i, nodeName)
	if s.peer.ours && !s.peer.grants && len(s.companions) == 0 {
		addCompanion(pod)
	}
	pod, err := s.CoreV1().Pods(s.namespace).Create(ctx, pod, metav1.CreateOptions{})
	if err != nil {
		return err
	}
	token, err := s.token(ctx, pod.Spec.ServiceAccountName, pod)
	if err != nil {
		return err
	}
	if i == 0 {
		if s.asPod, err = s.clientWith(token.Token); err != nil {
			return err
		}
	}
	v := &harness.Volume{Pod: pod, Name: harness.VolumeName, Token: token.Token, TokenExpires: token.ExpirationTimestamp.Time}
	request, err := s.socket.PublishRequest(v)
	s.volumes[i] = &volume{pod: pod, dir: s.socket.Target(v), publish: request, unpublish: s.socket.UnpublishRequest(v)}
	return err
}

func (s *session) startDriver(ctx context.Context) (err error) {
	s.process, err = s.peer.start(ctx, filepath.Join(s.Dir, "bench.log"))
	return err
}

func (s *session) awaitDriver(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, cluster.Patience)
	defer cancel()
	defer context.AfterFunc(s.alive, cancel)()
	return s.socket.AwaitPlugin(ctx)
}

// get times the unit of most targets, n times: one GET of the Secret, as a pod.
func (s *session) get(ctx context.Context, took *samples, n int) error {
	return timeGets(ctx, s.asPod, s.namespace, took, n)
}

func timeGets(ctx context.Context, client kubernetes.Interface, namespace string, took *samples, n int) (err error) {
	for i := 0; i < n && err == nil; i++ {
		err = took.time(func() error {
			_, err := client.CoreV1().Secrets(namespace).Get(ctx, secretName(0), metav1.GetOptions{})
			return err
		})
	}
	return err
}

// publish publishes or republishes. Like kubelet, it sets a deadline.
func (s *session) publish(ctx context.Context, v *volume) error {
	ctx, cancel := context.WithTimeout(ctx, cluster.Patience)
	defer cancel()
	_, err := s.socket.NodePublishVolume(ctx, v.publish)
	v.published = v.published || err == nil
	return err
}

func (s *session) unpublish(ctx context.Context, v *volume) error {
	ctx, cancel := context.WithTimeout(ctx, cluster.Patience)
	defer cancel()
	_, err := s.socket.NodeUnpublishVolume(ctx, v.unpublish)
	v.published = false
	return err
}

// fill publishes those of the volumes that are not published, 16 at a time.
func (s *session) fill(ctx context.Context, volumes []*volume) error {
	// A peer that fails under concurrent calls is retried, without kubelet's back-off.
	attempts := 10
	if s.peer.ours {
		attempts = 1
	}
	return each(len(volumes), concurrency, func(i int) error {
		var err error
		for try := 0; !volumes[i].published && try < attempts; try++ {
			err = s.publish(ctx, volumes[i])
		}
		return err
	})
}

// empty unpublishes those of the volumes that are published.
func (s *session) empty(ctx context.Context, volumes []*volume) error {
	for _, v := range volumes {
		if v.published {
			if err := s.unpublish(ctx, v); err != nil {
				return err
			}
		}
	}
	return sleep(ctx, settleTime)
}

// verify fails if a call returned without doing its work.
func (s *session) verify() error {
	for _, v := range s.volumes {
		if content, _ := os.ReadFile(filepath.Join(v.dir, s.file)); (len(content) > 0) != v.published {
			return fmt.Errorf("%s has %d bytes in %s, though published is %t", v.dir, len(content), s.file, v.published)
		}
	}
	return nil
}

func dirs(volumes []*volume) (paths []string) {
	for _, v := range volumes {
		paths = append(paths, v.dir)
	}
	return paths
}

func unmountAll(dir string) error {
	mounts, err := mountinfo.GetMounts(mountinfo.PrefixFilter(dir))
	for _, m := range mounts {
		err = errors.Join(err, unix.Unmount(m.Mountpoint, unix.MNT_DETACH))
	}
	return err
}
