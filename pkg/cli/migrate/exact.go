package migrate

import (
	"errors"
	"fmt"
	"path"
	"slices"

	"go.yaml.in/yaml/v3"
	corev1 "k8s.io/api/core/v1"

	"github.com/keymount/keymount/pkg/cli/inspect"
	"github.com/keymount/keymount/pkg/cli/manifest"
	"github.com/keymount/keymount/pkg/content/render"
	"github.com/keymount/keymount/pkg/content/spec"
)

// convert builds the new volume, or says why the pod would not see the same files.
func (c *candidate) convert(driver string, store *inspect.Store) error {
	if err := c.checkPlace(); err != nil {
		return err
	}
	if err := checkFields(c.source.Name, c.source.Value); err != nil {
		return err
	}
	w := c.workload
	old := &w.Template.Spec.Volumes[c.index]
	sources, defaultMode := sourcesOf(old, w.Namespace)
	modes := []*int32{defaultMode}
	for _, s := range sources {
		for _, item := range s.items {
			modes = append(modes, item.Mode)
		}
	}
	for _, mode := range modes {
		if mode != nil && *mode&0o111 != 0 {
			return fmt.Errorf("the mode %04o makes files executable, and nothing can be run from a Keymount volume", *mode)
		}
	}

	c.translate(sources)
	csi := newCSI(driver, c.attributes)
	parsed, err := spec.Parse(csi.VolumeAttributes)
	if err != nil {
		return err
	}
	if hasAllAnnotations(parsed) {
		return errors.New("kubelet adds annotations of its own to metadata.annotations, which Keymount does not see")
	}
	c.volume = &inspect.Volume{Workload: w, Name: old.Name, Node: c.node(), CSI: csi, Spec: parsed}
	return c.rehearse(sources, store)
}

func hasAllAnnotations(s *spec.Spec) bool {
	return slices.ContainsFunc(s.Sources, func(source spec.Source) bool {
		return slices.ContainsFunc(source.Items, func(item spec.Item) bool {
			return item.Value.Field != nil && *item.Value.Field == spec.PodField{Path: spec.FieldAnnotations}
		})
	})
}

func newCSI(driver string, attributes []attribute) *corev1.CSIVolumeSource {
	return &corev1.CSIVolumeSource{Driver: driver, ReadOnly: new(true), VolumeAttributes: values(attributes)}
}

// checkPlace looks at what surrounds the volume's source.
func (c *candidate) checkPlace() error {
	w, node := c.workload, c.node()
	pod := &w.Template.Spec
	switch {
	case w.Err != nil:
		return w.Err
	case len(pod.Containers) == 0 || !w.InTemplate && w.Kind != "Pod":
		return errors.New("it is not in a whole pod template, so its mounts are unknown")
	case pod.OS != nil && pod.OS.Name == corev1.Windows, pod.NodeSelector[corev1.LabelOSStable] == string(corev1.Windows):
		return errors.New("the driver does not run on Windows")
	case node.Anchor != "" || c.source.Merged || c.source.Key.Kind != yaml.ScalarNode || c.source.Key.Anchor != "":
		return errors.New("it is shared through a YAML anchor")
	case len(node.Content) != 4 || manifest.Lookup(node, "name") == nil:
		return errors.New("a volume must have a name, one source and nothing else")
	}
	return nil
}

// rehearse renders the new volume as the driver will. An object that is not in
// the input stands in with the keys that the pod expects of it.
func (c *candidate) rehearse(sources []source, store *inspect.Store) error {
	pod := c.workload.Pod(0)
	plan, binding, err := c.volume.Plan(pod)
	if err != nil {
		return err
	}
	all, required := map[spec.Ref]map[string][]byte{}, map[spec.Ref]map[string][]byte{}
	standIn := map[spec.Ref]bool{}
	for _, s := range sources {
		if s.ref.Kind == "" {
			continue
		}
		if all[s.ref] == nil {
			// An object that cannot be read is as good as absent.
			if all[s.ref], _ = store.Get(s.ref); all[s.ref] == nil {
				all[s.ref], standIn[s.ref] = map[string][]byte{}, true
			}
		}
		if !s.optional {
			required[s.ref] = all[s.ref]
		}
		for _, item := range s.items {
			if standIn[s.ref] {
				all[s.ref][item.Key] = nil
			}
		}
	}
	if _, err := plan.Render(render.Inputs{Objects: all, Pod: pod, Running: true}); err != nil {
		return err
	}
	unknownKeys := slices.ContainsFunc(sources, func(s source) bool { return s.whole() && !s.optional && standIn[s.ref] })
	return c.checkSubPaths(binding, render.Inputs{Objects: required, Pod: pod}, unknownKeys)
}

// checkSubPaths requires that each subPath exists even without the optional objects.
func (c *candidate) checkSubPaths(binding render.Binding, required render.Inputs, unknownKeys bool) error {
	subPaths := binding.SubPaths
	if len(subPaths) == 0 {
		return nil
	}
	binding.SubPaths = nil
	plan, err := render.NewPlan(c.volume.Spec, binding)
	if err != nil {
		return err
	}
	certain, err := plan.Render(required)
	if err != nil {
		return err
	}
	exists := map[string]bool{}
	for _, file := range certain.Files {
		for name := file.Path; name != "."; name = path.Dir(name) {
			exists[name] = true
		}
	}
	for _, subPath := range subPaths {
		switch {
		case exists[subPath]:
			c.notef("subPath %q will follow updates", subPath)
		case unknownKeys && path.Base(subPath) == subPath:
			c.notef("subPath %q will follow updates, and the pod will not start unless that key exists", subPath)
		default:
			return fmt.Errorf("subPath %q may match no file; kubelet then mounts an empty directory, and Keymount does not", subPath)
		}
	}
	return nil
}
