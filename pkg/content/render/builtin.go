package render

import (
	"cmp"
	"maps"
	"path"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/utils/ptr"

	"github.com/keymount/keymount/pkg/content/spec"
	"github.com/keymount/keymount/pkg/content/tree"
	"github.com/keymount/keymount/pkg/fault"
)

// bytesPerFile is about what a render spends on a file, beyond its path and data.
const bytesPerFile = 256

// asProjected returns the projected volume that gives the same files as a built-in one.
func asProjected(v *corev1.VolumeSource) (corev1.ProjectedVolumeSource, bool) {
	one := func(source corev1.VolumeProjection, mode *int32, user *int64) (corev1.ProjectedVolumeSource, bool) {
		return corev1.ProjectedVolumeSource{Sources: []corev1.VolumeProjection{source}, DefaultMode: mode, DefaultUser: user}, true
	}
	switch {
	case v == nil:
	case v.Projected != nil:
		return *v.Projected, true
	case v.Secret != nil:
		s := v.Secret
		return one(corev1.VolumeProjection{Secret: &corev1.SecretProjection{
			LocalObjectReference: corev1.LocalObjectReference{Name: s.SecretName}, Items: s.Items, Optional: s.Optional,
		}}, s.DefaultMode, s.DefaultUser)
	case v.ConfigMap != nil:
		c := v.ConfigMap
		return one(corev1.VolumeProjection{ConfigMap: &corev1.ConfigMapProjection{
			LocalObjectReference: c.LocalObjectReference, Items: c.Items, Optional: c.Optional,
		}}, c.DefaultMode, c.DefaultUser)
	case v.DownwardAPI != nil:
		d := v.DownwardAPI
		return one(corev1.VolumeProjection{DownwardAPI: &corev1.DownwardAPIProjection{Items: d.Items}}, d.DefaultMode, d.DefaultUser)
	}
	return corev1.ProjectedVolumeSource{}, false
}

// projectedObject is a secret or configMap source of a built-in volume. It has no kind for any other.
type projectedObject struct {
	kind     spec.Kind
	name     string
	items    []corev1.KeyToPath
	optional bool
}

func objectOf(source corev1.VolumeProjection) projectedObject {
	if s := source.Secret; s != nil {
		return projectedObject{spec.Secret, s.Name, s.Items, ptr.Deref(s.Optional, false)}
	}
	if c := source.ConfigMap; c != nil {
		return projectedObject{spec.ConfigMap, c.Name, c.Items, ptr.Deref(c.Optional, false)}
	}
	return projectedObject{}
}

func (o projectedObject) in(namespace string) spec.Ref {
	return spec.Ref{Kind: o.kind, Namespace: namespace, Name: o.name}
}

// builtIns finds the volumes that the spec names.
func (b *binder) builtIns() map[string]corev1.ProjectedVolumeSource {
	if len(b.spec.Volumes) == 0 {
		return nil
	}
	found := map[string]corev1.ProjectedVolumeSource{}
	for _, source := range b.spec.Sources {
		name := source.Volume
		volume, ok := asProjected(b.volumes[name])
		switch {
		case name == "":
		case ok:
			found[name] = volume
		case b.volumes[name] != nil:
			b.faults.Addf(source.Place, fault.Invalid, "the volume %q is no secret, configMap, projected or downwardAPI volume; name one that is", name)
		case b.faults.Len() == 0:
			b.faults.Addf(source.Place, fault.Invalid, "the pod has no volume %q%s; add it to the pod's volumes, without mounting it",
				name, spec.Suggest(name, maps.Keys(b.volumes)))
		}
	}
	return found
}

// companions returns those of the spec's objects that a built-in volume names, which no container mounts.
func (b *binder) companions(pod Binding) (named []spec.Ref) {
	wanted := map[spec.Ref]bool{}
	for _, o := range b.spec.Objects {
		wanted[spec.Ref{Kind: o.Kind, Namespace: cmp.Or(o.Namespace, pod.Namespace), Name: o.Name.Expand(pod.PodName, pod.NodeName, pod.Ordinal)}] = true
	}
	mounted := map[string]bool{}
	for c := range containers(b.pod) {
		for _, m := range c.VolumeMounts {
			mounted[m.Name] = true
		}
	}
	for i := range b.pod.Spec.Volumes {
		declared := &b.pod.Spec.Volumes[i]
		volume, _ := asProjected(&declared.VolumeSource)
		for _, source := range volume.Sources {
			if ref := objectOf(source).in(pod.Namespace); wanted[ref] && !mounted[declared.Name] {
				named = append(named, ref)
				delete(wanted, ref)
			}
		}
	}
	return named
}

// planVolume notes what a built-in volume reads.
func (p *Plan) planVolume(name string) error {
	volume, bound := p.volumes[name]
	if !bound {
		return fault.Errorf(fault.Internal, "it was not found in the pod")
	}
	for _, source := range volume.Sources {
		switch object := objectOf(source); {
		case object.kind != "":
			// The API server lets a volume name what no object can be called. That is always absent.
			if len(validation.IsDNS1123Subdomain(object.name)) == 0 {
				p.addRef(object.in(p.namespace), true)
			} else if !object.optional {
				return fault.Errorf(fault.Invalid, "%.80q is no valid name of a %s; correct it", object.name, object.kind)
			}
		case source.DownwardAPI != nil:
			for _, item := range source.DownwardAPI.Items {
				value, err := downwardValue(item, spec.Place{})
				if err != nil {
					return err
				}
				p.podValues = append(p.podValues, value)
			}
		case source != corev1.VolumeProjection{}:
			return fault.Errorf(fault.Invalid, "it has a token, trust bundle or pod certificate, which only kubelet provides; "+
				"move that to a projected volume of its own, which can be mounted inside this one")
		}
		if len(p.refs) > spec.MaxBuiltInObjects {
			return fault.Errorf(fault.Limit, "it is over the limit of %d objects; split it", spec.MaxBuiltInObjects)
		}
	}
	return nil
}

func downwardValue(item corev1.DownwardAPIVolumeFile, at spec.Place) (spec.Value, error) {
	if item.FieldRef != nil {
		field, err := spec.ParsePodField(item.FieldRef.FieldPath)
		return spec.Value{Field: field}, err
	}
	selector := item.ResourceFieldRef
	if selector == nil {
		return spec.Value{}, fault.Errorf(fault.Invalid, "the item %.80q has no content; give it a fieldRef or a resourceFieldRef", item.Path)
	}
	list, name, _ := strings.Cut(selector.Resource, ".")
	divisor := selector.Divisor
	if divisor.Sign() <= 0 {
		divisor = *resource.NewQuantity(1, resource.DecimalSI)
	}
	r := &spec.Resource{Place: at, Container: selector.ContainerName, Name: name, Limit: list == "limits", Divisor: divisor.Value()}
	if name == string(corev1.ResourceCPU) {
		r.Divisor = divisor.MilliValue()
	}
	return spec.Value{Resource: r}, nil
}

// projector gives the files of one built-in volume, by kubelet's rules. As the
// last file of a path wins, it goes backwards and keeps the first.
type projector struct {
	*renderer
	index  int
	source *spec.Source
	volume corev1.ProjectedVolumeSource
	taken  map[string]bool
	// whole holds the objects whose every key has been taken.
	whole map[spec.Ref]bool
}

// addVolume counts nothing against the volume's limits, since kubelet has none. Memory alone bounds it.
func (r *renderer) addVolume(index int) {
	source := &r.spec.Sources[index]
	p := projector{r, index, source, r.volumes[source.Volume], map[string]bool{}, map[spec.Ref]bool{}}
	for _, projection := range slices.Backward(p.volume.Sources) {
		if object := objectOf(projection); object.kind != "" {
			p.addObject(object)
		} else if projection.DownwardAPI != nil {
			p.addFields(projection.DownwardAPI.Items)
		}
	}
}

func (p projector) addObject(object projectedObject) {
	ref := object.in(p.namespace)
	data := p.in.Objects[ref]
	if data == nil {
		if !object.optional {
			p.reportAbsent(p.source.Place, ref)
		}
		return
	}
	if len(object.items) == 0 && !p.whole[ref] {
		p.whole[ref] = true
		for key, value := range data {
			p.add(key, value, nil, nil)
		}
	}
	for _, item := range slices.Backward(object.items) {
		if value, ok := data[item.Key]; ok {
			p.add(item.Path, value, item.Mode, item.User)
		} else if !object.optional {
			p.reportAbsentKey(p.source.Place, ref.String(), item.Key, data)
		}
	}
}

func (p projector) addFields(items []corev1.DownwardAPIVolumeFile) {
	for _, item := range slices.Backward(items) {
		value, _ := downwardValue(item, p.source.Place) // NewPlan has checked it.
		if data, found := p.value(value); found == present {
			p.add(item.Path, data, item.Mode, item.User)
		}
	}
}

func (p projector) add(at string, data []byte, mode *int32, user *int64) {
	if p.taken[path.Clean(at)] || !p.reserve(p.source.Place, bytesPerFile+len(p.source.Directory)+len(at)) {
		return
	}
	at, err := spec.CleanBuiltInPath(at)
	if err != nil {
		p.faults.Add(p.source.Place, err)
		return
	}
	p.taken[at] = true
	if p.source.Directory != "" {
		at = p.source.Directory + "/" + at
	}
	p.candidates = append(p.candidates, candidate{tree.File{Path: at, Data: data, Perm: p.builtInPerm(&p.volume, mode, user)}, p.index, allKeys})
}
