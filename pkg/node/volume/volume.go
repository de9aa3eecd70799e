//go:build linux

package volume

import (
	"slices"
	"sync/atomic"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/keymount/keymount/pkg/content/render"
	"github.com/keymount/keymount/pkg/content/spec"
	"github.com/keymount/keymount/pkg/node/atomicdir"
	"github.com/keymount/keymount/pkg/node/budget"
	"github.com/keymount/keymount/pkg/node/record"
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
	binding    render.Binding
	plan       *render.Plan
	claim      *budget.Claim

	// Safe without the target's lock.
	token source.Token
	// dirty is set from a change until an update starts, to the change's time.
	dirty atomic.Pointer[time.Time]
	// changed wakes a first publish that is waiting for an object.
	changed chan struct{}
	health  health

	// Guarded by the target's lock.
	record        record.Volume
	files         files
	subscriptions []*source.Subscription
	pod           source.Pod
	// secretSerial counts the changes to record.Secret.
	secretSerial int
	// secretErr is why the Secret that kubelet sent last is not record.Secret.
	secretErr   error
	deliveredAt time.Time
	rendered    rendering
	timer       *time.Timer
	cleanups    []func()
	closed      bool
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
	var releaseTenant, releaseRecipe func()
	v.tenant, releaseTenant = m.tenants.get(rec.Namespace, newTenant)
	v.recipe, releaseRecipe = m.recipeFor(rec.Namespace, rec.Attributes)
	v.record.Attributes = v.recipe.attributes
	v.cleanups = []func(){releaseTenant, releaseRecipe, v.claim.Release, v.files.claim.Release}
	return v
}

// prepare turns the record into a plan, and subscribes to what that reads.
func (v *volume) prepare() (err error) {
	rec := &v.record
	if v.spec, err = v.recipe.parse(); err != nil {
		return err
	}
	v.binding = v.recordedBinding()
	if v.plan, err = render.NewPlan(v.spec, v.binding); err != nil {
		return err
	}
	if !v.plan.UsesNodePublishSecret() {
		rec.SecretName, rec.Secret = "", nil
	}
	if len(v.plan.Refs()) == 0 {
		rec.Token = ""
	}
	v.secretName = rec.SecretName
	v.token.Set(rec.Token, rec.TokenReceived)
	v.files.dir = atomicdir.New(v.spec.Plain)

	subscriber := &source.Subscriber{Token: &v.token, Notify: v.notify, Once: v.spec.Frozen, Recheck: v.spec.ClearOnLoss}
	for _, ref := range v.plan.Refs() {
		v.subscriptions = append(v.subscriptions, v.m.Objects.Subscribe(v.identityFor(ref), ref, subscriber))
	}
	if v.plan.UsesPod() && !v.spec.Frozen {
		v.cleanups = append(v.cleanups, v.m.Pods.Follow(v.podRef.UID, subscriber))
	}
	return nil
}

// identityFor is the one place that can choose the driver's account, and it
// does so only within the pod's own namespace.
func (v *volume) identityFor(ref spec.Ref) source.Identity {
	namespace := v.podRef.Namespace
	if ref.Namespace == namespace && slices.Contains(v.m.TrustedNamespaces, namespace) {
		return source.Identity{Namespace: namespace, Driver: true}
	}
	return source.Identity{Namespace: namespace, ServiceAccount: v.podRef.ServiceAccount}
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

// unsubscribe lets go of the volume's objects.
func (v *volume) unsubscribe() {
	for _, s := range v.subscriptions {
		s.Close()
	}
	v.subscriptions, v.rendered = nil, rendering{}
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
