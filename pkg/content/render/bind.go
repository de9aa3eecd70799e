package render

import (
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/keymount/keymount/pkg/content/spec"
	"github.com/keymount/keymount/pkg/content/tree"
	"github.com/keymount/keymount/pkg/fault"
)

// OrdinalLabel is the label whose value is $(POD_ORDINAL).
const OrdinalLabel = "apps.kubernetes.io/pod-index"

// pathMax is the length of the longest path that the kernel takes.
const pathMax = 4096

// Binding is all that is fixed about a volume's pod. It is plain data, so that it can be stored.
type Binding struct {
	Namespace, PodName, NodeName string
	// Ordinal is empty if the pod lacks OrdinalLabel.
	Ordinal string
	FSGroup *int64
	// SubPaths are the parts of the volume that containers mount: resolved, clean and sorted.
	SubPaths []string
	// MountPoints are where other mounts lie inside the volume, sorted.
	MountPoints []tree.Pin
	// Volumes are the built-in volumes that the spec names, each as the projected
	// volume that gives the same files. They share the pod's lists of items.
	Volumes map[string]corev1.ProjectedVolumeSource
	// Companions are those of the spec's objects that a companion names too.
	// A companion is a built-in volume that no container mounts.
	Companions []spec.Ref
}

// Parse is spec.Parse, or a caller's way to account for it.
type Parse func(attributes map[string]string) (*spec.Spec, error)

// Bind finds how a pod uses its volume of that name and spec. An unknown name gives no
// SubPaths or MountPoints. Bind parses another Keymount volume's attributes if a part
// of that is mounted inside this one, and fails if parse runs into a limit.
func Bind(s *spec.Spec, pod *corev1.Pod, volumeName string, parse Parse) (Binding, error) {
	b := Binding{
		Namespace: pod.Namespace, PodName: pod.Name, NodeName: pod.Spec.NodeName,
		Ordinal: pod.Labels[OrdinalLabel], FSGroup: fsGroup(pod),
	}
	found := binder{
		spec: s, pod: pod, volume: volumeName, parse: parse, room: maxExpandedBytes,
		volumes: map[string]*corev1.VolumeSource{}, mountPoints: map[string]bool{},
		siblings: map[string]*spec.Spec{}, paths: map[string]spec.Paths{},
	}
	for i := range pod.Spec.Volumes {
		found.volumes[pod.Spec.Volumes[i].Name] = &pod.Spec.Volumes[i].VolumeSource
	}
	b.Volumes, b.Companions = found.builtIns(), found.companions(b)
	if volumeName != "" {
		for c := range containers(pod) {
			found.container(c)
		}
	}
	if err := found.faults.Err(); err != nil {
		return Binding{}, err
	}
	slices.Sort(found.subPaths)
	b.SubPaths = slices.Compact(found.subPaths)
	for _, at := range slices.Sorted(maps.Keys(found.mountPoints)) {
		b.MountPoints = append(b.MountPoints, tree.Pin{Path: at, Dir: found.mountPoints[at]})
	}
	return b, nil
}

// mountsAsKubelet reports whether a volume stands in for a built-in one. It must
// then take every subPath and nested mount that kubelet would.
func mountsAsKubelet(s *spec.Spec) bool { return len(s.Volumes) > 0 }

// binder is the state of one call of Bind.
type binder struct {
	spec    *spec.Spec
	pod     *corev1.Pod
	volume  string
	parse   Parse
	volumes map[string]*corev1.VolumeSource
	faults  spec.Faults
	// room is how many more bytes variables may expand to.
	room     int
	subPaths []string
	// mountPoints tells whether each is a directory.
	mountPoints map[string]bool
	// siblings and paths cache sibling and builtInPaths by volume.
	siblings map[string]*spec.Spec
	paths    map[string]spec.Paths
}

// mount is a volumeMount whose paths are resolved and clean.
type mount struct{ volume, at, subPath string }

func (b *binder) container(c *corev1.Container) {
	if !slices.ContainsFunc(c.VolumeMounts, func(m corev1.VolumeMount) bool { return m.Name == b.volume }) {
		return
	}
	asKubelet := mountsAsKubelet(b.spec)
	refuse := func(at string, err error) {
		// Kubelet copes with a path that is not pinned. It only does not follow updates.
		if !asKubelet {
			b.faults.Add(spec.Place{}, fmt.Errorf("container %q, mount at %.80q: %w", c.Name, at, err))
		}
	}

	env := b.staticEnv(c)
	var mounts []mount
	byPlace := map[string]mount{}
	for _, declared := range c.VolumeMounts {
		subPath, err := resolveSubPath(declared, env, asKubelet && !b.spec.Plain)
		m := mount{declared.Name, path.Join("/", declared.MountPath), subPath}
		switch {
		case len(m.at) > pathMax:
			continue // The container cannot start, whatever this volume holds.
		case err != nil && m.volume == b.volume:
			refuse(m.at, err)
			continue
		case err != nil:
			m.subPath = declared.SubPath + declared.SubPathExpr // Enough to tell that a part is mounted.
		case m.volume == b.volume && subPath != "":
			b.subPaths = append(b.subPaths, subPath)
		}
		mounts = append(mounts, m)
		byPlace[place(m.at)] = m
	}

	for _, inner := range mounts {
		outer, below := enclosing(inner.at, byPlace)
		if outer.volume != b.volume {
			continue
		}
		at, err := spec.CleanPath(path.Join(outer.subPath, below))
		if err != nil {
			refuse(inner.at, err)
			continue
		}
		if len(b.mountPoints) > spec.MaxFiles {
			return // NewPlan refuses that many.
		}
		// Kubelet makes a directory for whatever is mounted inside a whole volume.
		b.mountPoints[at] = b.mountPoints[at] || asKubelet && outer.subPath == "" || !b.isFile(inner)
	}
}

// place gives one name to /var/run and /run, which nearly every image links.
// The ServiceAccount token is mounted through the first.
func place(at string) string {
	if at == "/var/run" || strings.HasPrefix(at, "/var/run/") {
		return strings.TrimPrefix(at, "/var")
	}
	return at
}

// enclosing returns the innermost mount around a path, and the way from that mount to the path.
func enclosing(at string, byPlace map[string]mount) (outer mount, below string) {
	for i := strings.LastIndexByte(at, '/'); i > 0; i = strings.LastIndexByte(at[:i], '/') {
		if outer, ok := byPlace[place(at[:i])]; ok {
			return outer, at[i+1:]
		}
	}
	return mount{}, ""
}

// resolveSubPath returns the part of its volume that a mount shows, or "" for all of it.
// With throughData, "..data/x" is taken for x, to which it leads.
func resolveSubPath(m corev1.VolumeMount, env environment, throughData bool) (string, error) {
	subPath := m.SubPath
	if m.SubPathExpr != "" {
		var err error
		if subPath, err = env.subPath(m.SubPathExpr); err != nil {
			return "", err
		}
	}
	if rest, ok := strings.CutPrefix(path.Clean(subPath)+"/", "..data/"); ok && throughData {
		subPath = rest
	} else if ok {
		return "", fault.Errorf(fault.Invalid, "subPath %.80q would stay on one generation; use subPath %.80q, which follows updates",
			subPath, strings.TrimSuffix(rest, "/"))
	}
	if path.Clean(subPath) == "." {
		return "", nil
	}
	clean, err := spec.CleanPath(subPath)
	if err != nil {
		return "", fmt.Errorf("subPath: %w", err)
	}
	return clean, nil
}
