package render

import (
	"iter"
	"maps"
	"path"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/keymount/keymount/pkg/content/spec"
	"github.com/keymount/keymount/pkg/content/tree"
	"github.com/keymount/keymount/pkg/fault"
)

// Inputs is everything that can change while a volume is mounted. Render
// modifies none of it, and its result shares the values.
type Inputs struct {
	// Objects has no entry, or nil, for an absent object. One without keys is an empty map.
	Objects map[spec.Ref]map[string][]byte
	Pod     *corev1.Pod
	// NodePublishSecret is nil if kubelet sent nothing.
	NodePublishSecret map[string][]byte
	// Running says that the pod has its files already, so a subPath that matches nothing is emptied, not refused.
	Running bool
	// Reserve, if set, is called before memory for a composed file is allocated. Its error ends the render.
	Reserve func(bytes int) error
}

// renderer is the state of one call of Render.
type renderer struct {
	*blueprint
	in     Inputs
	faults spec.Faults
	// stopped is set once a limit is reached, after which no more work is done.
	stopped bool

	candidates []candidate
	// unfilled holds the optional items that are absent, by path.
	unfilled map[string]tree.Perm
	// missing holds the objects whose absence has been reported.
	missing map[spec.Ref]bool
	fields  map[spec.PodField][]byte

	files, bytes, templateBytes, workBytes, lookups int
	parseBytes                                      int
}

// Render returns the volume's content. Its error joins every fault, each with
// a reason: Missing, Collision, Limit or Invalid. spec.Split takes it apart.
func (p *Plan) Render(in Inputs) (*tree.Tree, error) {
	if p.UsesPod() && in.Pod == nil {
		return nil, fault.Errorf(fault.Internal, "the volume has fields of its pod, which is not known")
	}
	if p.shareable {
		// Other pods may get this tree, so the render is given nothing of this one.
		in = Inputs{Objects: in.Objects, Running: in.Running, Reserve: in.Reserve}
	}
	r := &renderer{blueprint: &p.blueprint, in: in}
	r.candidates = make([]candidate, 0, r.expectedFiles())
	for i := range p.spec.Sources {
		switch source := &p.spec.Sources[i]; {
		case source.Volume != "":
			r.addVolume(i)
		case source.Object != nil && source.Object.Kind == spec.Service:
			r.addService(i)
		case len(source.Items) == 0:
			r.addKeys(i)
		default:
			r.addItems(i)
		}
	}
	t := &tree.Tree{DirPerm: p.dirPerm()}
	if !r.stopped {
		t.Files = r.settleCandidates()
		r.placePins(t)
	}
	if err := r.faults.Err(); err != nil {
		return nil, err
	}
	return t, nil
}

func (r *renderer) expectedFiles() int {
	n := 0
	for _, source := range r.spec.Sources {
		if n += len(source.Items); len(source.Items) == 0 && source.Object != nil {
			n += len(r.data(source.Object))
		}
	}
	return min(n, spec.MaxFiles)
}

// addKeys makes a file of every key of a source's object.
func (r *renderer) addKeys(index int) {
	source := &r.spec.Sources[index]
	data := r.object(source.Object)
	if !r.countFiles(source.Place, len(data)) {
		return
	}
	perm := r.filePerm(spec.Perm{})
	if data == nil {
		r.leaveUnfilled(tree.File{Path: path.Join(source.Directory, anyKey), Perm: perm})
	}
	// Of several bad keys the least is reported, so that the message is always the same.
	var badKey string
	var bad error
	for key, value := range data {
		r.countBytes(source.Place, len(value))
		at, err := keyPath(source.Directory, key)
		if err == nil {
			r.candidates = append(r.candidates, candidate{tree.File{Path: at, Data: value, Perm: perm}, index, allKeys})
		} else if bad == nil || key < badKey {
			badKey, bad = key, err
		}
	}
	if bad != nil {
		r.faults.Addf(source.Place, fault.ReasonOf(bad), "key %.80q of %s: %w", badKey, r.describe(source.Object), bad)
	}
}

func keyPath(directory, key string) (string, error) {
	if key == "" || key == "." || strings.Contains(key, "/") {
		return "", fault.Errorf(fault.Invalid, "it is no file name; rename it, or select other keys with items")
	}
	if directory != "" {
		key = directory + "/" + key
	}
	return spec.CleanPath(key)
}

func (r *renderer) addItems(index int) {
	source := &r.spec.Sources[index]
	r.countFiles(source.Place, len(source.Items))
	for i := range source.Items {
		item := &source.Items[i]
		file := tree.File{Path: item.Path, Perm: r.filePerm(item.Perm)}
		var found presence
		switch {
		case item.Composed != nil:
			file.Data, found = r.compose(item)
		case item.Keystore != nil:
			file.Data, found = r.keystore(item)
		default:
			file.Data, found = r.value(item.Value)
		}
		if found == absent {
			r.leaveUnfilled(file)
		} else if r.countBytes(item.Place, len(file.Data)) {
			// An item that failed keeps its path too, so that a collision is found in the same run.
			r.candidates = append(r.candidates, candidate{file, index, i})
			if found == present {
				r.check(item, file.Data)
			}
		}
	}
}

// presence is the outcome of looking for a value.
type presence int

const (
	present presence = iota
	// absent is an optional value that does not exist.
	absent
	// failed has been reported as a fault.
	failed
)

// absence is the presence of an object that renderer.object did not find.
func absence(object *spec.Object) presence {
	if object.Optional {
		return absent
	}
	return failed
}

func (r *renderer) value(v spec.Value) ([]byte, presence) {
	switch {
	case v.Key != nil:
		return r.key(v.Key)
	case v.Field != nil:
		return r.field(*v.Field), present
	case v.Resource != nil:
		data, err := podResource(r.in.Pod, v.Resource)
		if err != nil {
			r.faults.Add(v.Resource.Place, err)
			return nil, failed
		}
		return data, present
	}
	return v.Literal, present
}

// field formats each of the pod's fields once, however often it is used.
func (r *renderer) field(field spec.PodField) []byte {
	data, known := r.fields[field]
	if !known {
		if r.fields == nil {
			r.fields = map[spec.PodField][]byte{}
		}
		data = podField(r.in.Pod, field)
		r.fields[field] = data
	}
	return data
}

func (r *renderer) key(key *spec.Key) ([]byte, presence) {
	data, name := r.object(key.Object), r.expand(key.Name)
	value, ok := data[name]
	switch {
	case ok:
		return value, present
	case data == nil && !key.Object.Optional:
		return nil, failed
	case data == nil || key.Optional:
		return nil, absent
	}
	r.reportAbsentKey(key.Place, r.describe(key.Object), name, data)
	return nil, failed
}

func (r *renderer) reportAbsentKey(at spec.Place, object, key string, data map[string][]byte) {
	r.faults.Addf(at, fault.Missing, "%s has no key %.253q%s; add the key, or set optional: true", object, key, r.suggest(key, maps.Keys(data)))
}

func (r *renderer) data(object *spec.Object) map[string][]byte {
	if object.Kind == spec.NodePublishSecret {
		return r.in.NodePublishSecret
	}
	return r.in.Objects[r.ref(object)]
}

// object returns an object's data, and reports a required one that is absent.
func (r *renderer) object(object *spec.Object) map[string][]byte {
	data := r.data(object)
	if data == nil && !object.Optional {
		r.reportAbsent(object.Place, r.ref(object))
	}
	return data
}

// reportAbsent reports each object once.
func (r *renderer) reportAbsent(at spec.Place, ref spec.Ref) {
	switch {
	case r.missing[ref]:
	case ref.Kind == spec.NodePublishSecret:
		r.faults.Addf(at, fault.Missing, "kubelet passed no Secret; set the volume's csi.nodePublishSecretRef to one that has keys")
	default:
		r.faults.Addf(at, fault.Missing, "%w", &AbsentError{ref})
	}
	if r.missing == nil {
		r.missing = map[spec.Ref]bool{}
	}
	r.missing[ref] = true
}

// AbsentError is a required object that does not exist.
type AbsentError struct{ Ref spec.Ref }

func (e *AbsentError) Error() string {
	return e.Ref.String() + " does not exist; create it, or set optional: true"
}

// suggest is spec.Suggest for the first fault only, as there may be very many of both.
func (r *renderer) suggest(word string, candidates iter.Seq[string]) string {
	if r.faults.Len() > 0 {
		return ""
	}
	return spec.Suggest(word, candidates)
}
