//go:build linux

package volume

import (
	"slices"
	"sync/atomic"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/keymount/keymount/pkg/content/access"
	"github.com/keymount/keymount/pkg/content/render"
	"github.com/keymount/keymount/pkg/content/spec"
	"github.com/keymount/keymount/pkg/node/atomicdir"
	"github.com/keymount/keymount/pkg/node/budget"
	"github.com/keymount/keymount/pkg/node/record"
	"github.com/keymount/keymount/pkg/node/reload"
	"github.com/keymount/keymount/pkg/node/source"
)

// volumeBytes is about what a volume costs beyond its files and its record,
// most of it the kernel's memory for a mount.
const volumeBytes = 32 << 10

// volume is one published volume.
type volume struct {
	// Fixed before the volume is tracked.
	m          *Manager
	id, target string
	name       string
	podRef     source.PodRef
	secretName string
	tenant     *tenant
	recipe     *recipe
	spec       *spec.Spec
	plan       *render.Plan
	claim      *budget.Claim

	// needsToken is whether some object is read as the pod.
	needsToken bool

	// Safe without the target's lock.
	token source.Token
	// dirty is set from a change until an update starts, to the change's time.
	dirty atomic.Pointer[time.Time]
	// changed wakes a first publish that is waiting for an object.
	changed chan struct{}
	health  health
	reloads *reload.Volume

	// Guarded by the target's lock.
	record        record.Volume
	files         files
	subscriptions []*source.Subscription
	// pod is set if the files show fields of the pod.
	pod          *source.Follower
	renderer     *renderer
	dropRenderer func()
	// secretSerial counts the changes to record.Secret.
	secretSerial int
	// secretErr is why the Secret that kubelet sent last is not record.Secret.
	secretErr error
	// annotationErr refuses a first publish. A running pod's files go on following.
	annotationErr error
	deliveredAt   time.Time
	rendered      rendering
	timer         *time.Timer
	cleanups      []func()
	closed        bool
}

// newVolume starts a volume that the caller must track or close.
func (m *Manager) newVolume(rec record.Volume) *volume {
	v := &volume{
		m: m, id: rec.ID, target: rec.Target, name: rec.Name, record: rec,
		podRef:  source.PodRef{Namespace: rec.Namespace, Name: rec.Pod, UID: types.UID(rec.PodUID), ServiceAccount: rec.ServiceAccount},
		claim:   m.Budget.Claim(rec.Namespace),
		files:   files{claim: m.Budget.Claim(rec.Namespace)},
		changed: make(chan struct{}, 1),
	}
	var dropTenant, dropRecipe func()
	v.tenant, dropTenant = m.tenants.Get(rec.Namespace, newTenant)
	v.recipe, dropRecipe = m.recipeFor(rec.Namespace, rec.Attributes, rec.Escapes)
	v.record.Attributes = v.recipe.attributes
	v.cleanups = []func(){dropTenant, dropRecipe, v.claim.Release, v.files.claim.Release}
	v.joinReloads()
	return v
}

// prepare turns the record into a plan, and subscribes to what that reads.
func (v *volume) prepare() (err error) {
	rec := &v.record
	if v.spec, err = v.recipe.parse(); err != nil {
		return err
	}
	binding := v.recordedBinding()
	if v.plan, err = render.NewPlan(v.spec, binding); err != nil {
		return err
	}
	if !v.plan.UsesNodePublishSecret() {
		rec.SecretName, rec.Secret = "", nil
	}
	v.needsToken = slices.ContainsFunc(v.plan.Refs(), func(ref spec.Ref) bool { return v.identityFor(ref).Reader == access.Pod })
	if !v.needsToken {
		rec.Token = ""
	}
	v.secretName = rec.SecretName
	v.token.Set(rec.Token, rec.TokenReceived)
	v.files.dir = atomicdir.New(v.spec.Plain, binding.MountPoints)

	subscriber := &source.Subscriber{Token: &v.token, Notify: v.notify, Once: v.spec.Frozen, Recheck: v.spec.ClearOnLoss}
	for _, ref := range v.plan.Refs() {
		v.subscriptions = append(v.subscriptions, v.m.Objects.Subscribe(v.identityFor(ref), ref, subscriber))
	}
	if v.plan.UsesPod() {
		v.pod = v.m.Pods.Follow(v.podRef, v.plan.KeepOfPod, v.notify)
	}
	v.dropRenderer = v.findRenderer()
	return nil
}

// identityFor is the one place that can choose the node or the driver's account.
// The node may read far more than this pod may, so the pod's own spec decides.
func (v *volume) identityFor(ref spec.Ref) source.Identity {
	identity := source.Identity{Namespace: v.podRef.Namespace}
	if identity.Reader = v.m.Access.ReaderOf(identity.Namespace, ref, v.plan.ReadsAsNode(ref)); identity.Reader == access.Pod {
		identity.ServiceAccount = v.podRef.ServiceAccount
	}
	return identity
}

// save stores rec as the volume's record. On error the old one stands.
func (v *volume) save(rec record.Volume) error {
	if v.spec.Frozen {
		rec.Token, rec.Secret = "", nil
	}
	encoded, err := rec.Encode()
	if err != nil {
		return err
	}
	if err := v.claim.Grow(claimFor(encoded)); err != nil {
		return err
	}
	if err := v.m.Records.Put(v.target, encoded); err != nil {
		return err
	}
	v.record = rec
	return nil
}

// claimFor counts a record twice, stored and in memory, and rounds up so that a
// renewed token fits.
func claimFor(encoded []byte) int64 {
	return (2*int64(len(encoded))/volumeBytes + 1) * volumeBytes
}

// unsubscribe lets go of the volume's inputs.
func (v *volume) unsubscribe() {
	for _, s := range v.subscriptions {
		s.Close()
	}
	if v.pod != nil {
		v.pod.Close()
	}
	if v.renderer != nil {
		v.dropRenderer()
	}
	v.subscriptions, v.pod, v.renderer, v.dropRenderer, v.rendered = nil, nil, nil, nil, rendering{}
}

// close releases everything but the mount and the stored record.
func (v *volume) close() {
	v.closed = true
	v.unsubscribe()
	if v.timer != nil {
		v.timer.Stop()
	}
	for _, cleanup := range v.cleanups {
		cleanup()
	}
}
