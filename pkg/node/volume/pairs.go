//go:build linux

package volume

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/klog/v2"

	"github.com/keymount/keymount/pkg/content/keystore"
	"github.com/keymount/keymount/pkg/content/spec"
	"github.com/keymount/keymount/pkg/fault"
)

// pairs sorts the TLS Secrets of a render by whether certificate and key match.
// A volume that reads only one of the two counts, as its pod may get the other from a second volume.
type pairs struct {
	// matched holds "namespace/name", as the record does.
	matched    []string
	mismatched []spec.Ref
}

func pairName(ref spec.Ref) string { return ref.Namespace + "/" + ref.Name }

func (v *volume) pairsIn(in inputs) (p pairs) {
	for i, ref := range v.plan.Refs() {
		switch object := in.objects[i]; {
		case !object.TLS || !v.plan.ReadsKey(ref, corev1.TLSCertKey) && !v.plan.ReadsKey(ref, corev1.TLSPrivateKeyKey):
		case keystore.Mismatched(object.Data[corev1.TLSCertKey], object.Data[corev1.TLSPrivateKeyKey]):
			p.mismatched = append(p.mismatched, ref)
		default:
			p.matched = append(p.matched, pairName(ref))
		}
	}
	return p
}

// guardPairs refuses the last render if it would replace a pair that matches with
// one that does not. Otherwise it records which match, for after a restart.
func (v *volume) guardPairs() error {
	next := v.rendered.pairs
	for _, ref := range next.mismatched {
		if slices.Contains(v.record.MatchedPairs, pairName(ref)) {
			return fault.Errorf(fault.Invalid, "in %s, %s is not the key of the first certificate in %s, or one of them is damaged; update the other too",
				ref, corev1.TLSPrivateKeyKey, corev1.TLSCertKey)
		}
	}
	if slices.Equal(v.record.MatchedPairs, next.matched) {
		return nil
	}
	v.record.MatchedPairs = next.matched
	if err := v.save(v.record); err != nil {
		v.m.Metrics.CountError("update", err)
		klog.ErrorS(err, "Could not record which TLS pairs match", "pod", v.podName(), "volume", v.name)
	}
	return nil
}
