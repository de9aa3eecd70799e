//go:build linux

package volume

import (
	"sync"

	"github.com/keymount/keymount/pkg/content/render"
	"github.com/keymount/keymount/pkg/content/spec"
	"github.com/keymount/keymount/pkg/content/tree"
	"github.com/keymount/keymount/pkg/fault"
	"github.com/keymount/keymount/pkg/node/budget"
)

// renderer computes files, for one volume or for all whose plans prove that
// they get the same ones, as the replicas of a workload do.
type renderer struct {
	// claim stays at what the largest render needed, so that an update of that
	// size always has room.
	claim *budget.Claim

	mu      sync.Mutex
	last    rendering
	running bool
}

type rendererKey struct {
	recipe *recipe
	plan   render.ShareKey
	// alone is set for a volume that shares with no other.
	alone *volume
}

// Close is called when the last volume lets go.
func (r *renderer) Close() { r.claim.Release() }

// rendering is the outcome of a render, if that cannot change until the inputs do.
type rendering struct {
	inputs inputs
	tree   *tree.Tree
	pairs  pairs
	err    error
}

func (r rendering) isOf(in inputs) bool {
	return (r.tree != nil || r.err != nil) && r.inputs.equal(in)
}

func (v *volume) findRenderer() (drop func()) {
	key := rendererKey{recipe: v.recipe}
	var shareable bool
	// A frozen volume's objects must not outlive its subscriptions, which pay for them.
	if key.plan, shareable = v.plan.ShareKey(); !shareable || v.spec.Frozen {
		key.alone = v
	}
	v.renderer, drop = v.m.renderers.Get(key, func() *renderer { return &renderer{claim: v.m.Budget.Claim(v.podRef.Namespace)} })
	return drop
}

// render returns the files for in, and computes them only if it must.
func (v *volume) render(in inputs, running bool) (*tree.Tree, error) {
	if v.rendered.isOf(in) {
		return v.rendered.tree, v.rendered.err
	}
	r := v.renderer
	r.mu.Lock()
	defer r.mu.Unlock()
	if !r.last.isOf(in) || r.running != running {
		next, refused := v.compute(in, running)
		if refused {
			return nil, next.err
		}
		r.last, r.running = next, running
	}
	// With this volume's own objects, which its subscriptions pay for.
	v.rendered = r.last
	v.rendered.inputs = in
	return v.rendered.tree, v.rendered.err
}

// compute also reports whether the budget refused it, which time may cure.
func (v *volume) compute(in inputs, running bool) (next rendering, refused bool) {
	v.m.Metrics.Renders.Inc()
	claim := v.renderer.claim
	standing, reserved := claim.Size(), int64(0)
	next.inputs = in
	next.err = fault.Guard(func() (err error) {
		next.pairs = v.pairsIn(in)
		next.tree, err = v.plan.Render(render.Inputs{
			Objects: v.objectData(in), Pod: in.pod, NodePublishSecret: v.secretData(), Running: running,
			Reserve: func(bytes int) error {
				reserved += int64(bytes)
				err := claim.Grow(reserved)
				refused = err != nil
				return err
			},
		})
		return err
	})
	if next.err != nil {
		claim.Set(standing)
	}
	return next, refused
}

func (v *volume) objectData(in inputs) map[spec.Ref]map[string][]byte {
	data := make(map[spec.Ref]map[string][]byte, len(in.objects))
	for i, ref := range v.plan.Refs() {
		data[ref] = in.objects[i].Data
	}
	return data
}

// secretData tells an empty Secret from none, which a CSI request cannot.
func (v *volume) secretData() map[string][]byte {
	if v.record.Secret == nil && v.secretName != "" {
		return map[string][]byte{}
	}
	return v.record.Secret
}
