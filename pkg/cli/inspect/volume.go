// Package inspect finds the Keymount volumes in manifests and runs the driver's
// parser and renderer on them, giving each fault its file and line.
package inspect

import (
	"errors"
	"fmt"
	"strings"

	"go.yaml.in/yaml/v3"
	corev1 "k8s.io/api/core/v1"

	"github.com/keymount/keymount/pkg/cli/manifest"
	"github.com/keymount/keymount/pkg/content/render"
	"github.com/keymount/keymount/pkg/content/spec"
	"github.com/keymount/keymount/pkg/content/yamlnode"
)

// Volume is a Keymount volume of a workload, with attributes that parse.
type Volume struct {
	Workload *manifest.Workload
	Name     string
	// Node is the entry in the pod's volumes.
	Node *yaml.Node
	CSI  *corev1.CSIVolumeSource
	Spec *spec.Spec
}

// Volumes returns the driver's volumes, and joins the faults of the workloads
// that have one or ask for reloads. A volume whose attributes parse is returned in any case.
func Volumes(set *manifest.Set, driver string) ([]*Volume, error) {
	var volumes []*Volume
	var faults []error
	for _, w := range set.Workloads {
		faults = append(faults, checkReload(w, driver))
		workloadErr := w.Err
		names := map[string]int{}
		for _, declared := range w.Template.Spec.Volumes {
			names[declared.Name]++
		}
		for i, declared := range w.Template.Spec.Volumes {
			if declared.CSI == nil || !resembles(declared.CSI.Driver, driver) {
				continue
			}
			v := &Volume{Workload: w, Name: declared.Name, Node: yamlnode.Resolve(w.Volumes[i]), CSI: declared.CSI}
			var err error
			v.Spec, err = spec.Parse(v.CSI.VolumeAttributes)
			faults = append(faults, workloadErr, v.checkDeclaration(driver, names[v.Name]), v.Locate(err))
			workloadErr = nil
			if err == nil {
				volumes = append(volumes, v)
			}
		}
	}
	return volumes, errors.Join(faults...)
}

// resembles includes a misspelt or missing name, whose volume would otherwise go unchecked.
func resembles(name, driver string) bool {
	return name == driver || name == "" || driver == spec.DriverName && strings.Contains(strings.ToLower(name), "keymount")
}

// checkDeclaration finds what the API server or the driver refuses outside the attributes.
func (v *Volume) checkDeclaration(driver string, sameName int) error {
	var faults []error
	csi := manifest.Find(v.Node, "csi")
	refuse := func(field, format string, args ...any) {
		at := csi.Key
		if own := manifest.Find(csi.Value, field).Key; own != nil {
			at = own
		}
		faults = append(faults, v.errorAt(at.Line, fmt.Errorf(format, args...)))
	}
	if v.CSI.Driver != driver {
		refuse("driver", "the driver is %q, not %q; correct it, or pass --driver-name", v.CSI.Driver, driver)
	}
	if v.CSI.ReadOnly == nil || !*v.CSI.ReadOnly {
		refuse("readOnly", "the driver mounts only read-only volumes; set readOnly: true under csi")
	}
	if v.Name == "" || sameName > 1 {
		faults = append(faults, v.Errorf("each volume of a pod needs a name of its own"))
	}
	for e := range manifest.Entries(v.Node) {
		if e.Name != "name" && e.Name != "csi" && !manifest.IsNull(e.Value) {
			faults = append(faults, v.errorAt(e.Key.Line, fmt.Errorf("%q cannot stand beside csi; indent or remove it", e.Name)))
		}
	}
	return errors.Join(faults...)
}

// Errorf is fmt.Errorf for a remark on the volume as a whole.
func (v *Volume) Errorf(format string, args ...any) error {
	return v.errorAt(v.Node.Line, fmt.Errorf(format, args...))
}

func (v *Volume) errorAt(line int, err error) error {
	return manifest.Position{File: v.Workload.File.Name, Line: line}.Errorf("%s, volume %q: %w", v.Workload, v.Name, err)
}

// Locate puts each fault of the parser or renderer on its line of the file.
func (v *Volume) Locate(err error) error {
	var located []error
	for _, fault := range spec.Split(err) {
		located = append(located, v.errorAt(locate(fault, manifest.Lookup(v.Node, "csi", "volumeAttributes"), v.Node.Line)))
	}
	return errors.Join(located...)
}

// locate finds a fault among attributes or annotations, or else leaves it on the line given.
func locate(fault *spec.Error, among *yaml.Node, line int) (int, error) {
	shown := *fault
	if e := manifest.Find(among, fault.Attribute); e.Key != nil {
		line = e.Key.Line
		// Only a "|" block has the same lines in the file as in the attribute.
		if value := yamlnode.Resolve(e.Value); value.Style&yaml.LiteralStyle != 0 && fault.Line > 0 {
			line, shown.Line = value.Line+fault.Line, 0
		}
	}
	return line, &shown
}

// Plan applies the volume to one of its workload's pods.
func (v *Volume) Plan(pod *corev1.Pod) (*render.Plan, error) {
	binding, err := render.Bind(v.Spec, pod, v.Name, spec.Parse)
	if err != nil {
		return nil, err
	}
	return render.NewPlan(v.Spec, binding)
}
