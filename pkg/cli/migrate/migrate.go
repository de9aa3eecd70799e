// Package migrate does to manifests what the admission policy does to pods: it
// renames each built-in volume, and gives its name to a Keymount volume that
// holds the same files. It edits the text, so all else stays as written.
package migrate

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/keymount/keymount/pkg/cli/manifest"
)

// Result is a migration.
type Result struct {
	// Text is every file of the input, in one stream.
	Text string
	// Converted counts the new volumes.
	Converted int
	// Skipped says which volumes were left alone, and why.
	Skipped []error
}

// change is what happens to the pods of one file.
type change struct {
	edits []edit
	// want is what the edited text must hold.
	want []corev1.PodTemplateSpec
}

// Run converts each volume that the rules allow.
func Run(set *manifest.Set, driver string) (Result, error) {
	var result Result
	changes := map[*manifest.File]change{}
	for _, w := range set.Workloads {
		c := changes[w.File]
		template, edits := result.convert(w, driver)
		changes[w.File] = change{append(c.edits, edits...), append(c.want, template)}
	}
	var faults []error
	result.Text = join(set.Files, func(f *manifest.File) string {
		c := changes[f]
		text := apply(f.Text, c.edits)
		if len(c.edits) > 0 && !readsBack(text, c.want) {
			faults = append(faults, fmt.Errorf(`%s: cannot edit it safely; write its volumes without "?" keys, and %s on one line`, f.Name, backupExcludes))
		}
		return text
	})
	return result, errors.Join(faults...)
}

// convert returns a workload's new template, and the edits that give it.
func (r *Result) convert(w *manifest.Workload, driver string) (corev1.PodTemplateSpec, []edit) {
	template := w.Template
	template.Spec.Volumes = slices.Clone(template.Spec.Volumes)
	rules, podErr := newVolumeRules(&template), cmp.Or(checkPod(w), checkWorkload(w))
	var names []string
	var edits []edit
	for i, v := range w.Template.Spec.Volumes {
		if !rules.isCandidate(&v) {
			continue
		}
		companion, err := rules.companion(&v, i)
		if err = cmp.Or(podErr, err, checkItem(w.Volumes[i])); err != nil {
			r.Skipped = append(r.Skipped, w.File.At(w.Volumes[i]).Errorf("%s, volume %q: %w", w, v.Name, err))
			continue
		}
		csi := &corev1.CSIVolumeSource{Driver: driver, ReadOnly: new(true), VolumeAttributes: map[string]string{"from": companion}}
		template.Spec.Volumes[i].Name = companion
		template.Spec.Volumes = append(template.Spec.Volumes, corev1.Volume{Name: v.Name, VolumeSource: corev1.VolumeSource{CSI: csi}})
		names, edits = append(names, v.Name), append(edits, splitVolume(w, i, csi))
	}
	if len(names) == 0 {
		return template, nil
	}
	r.Converted += len(names)
	added, old := strings.Join(names, ","), template.Annotations[backupExcludes]
	if old != "" {
		added += ","
	}
	template.Annotations = map[string]string{}
	maps.Copy(template.Annotations, w.Template.Annotations)
	template.Annotations[backupExcludes] = added + old
	return template, append(edits, prependTo(w.TemplateNode(), added, "metadata", "annotations", backupExcludes))
}

// checkWorkload finds what stands in the way of changing a manifest, though not of changing its pods.
func checkWorkload(w *manifest.Workload) error {
	const instead = "; label the namespace instead"
	if len(w.Path) == 1 && w.Kind != "Pod" {
		return errors.New("it is not in a pod template, so its mounts are unknown" + instead)
	}
	for _, name := range []string{"reloader.stakater.com/auto", "reloader.stakater.com/search", "secret.reloader.stakater.com/auto", "configmap.reloader.stakater.com/auto"} {
		if value := cmp.Or(w.Annotation(name), w.Template.Annotations[name]); value != "" && value != "false" {
			return fmt.Errorf("its annotation %s would stop rolling it, as Reloader looks only at mounted built-in volumes"+instead, name)
		}
	}
	if template := w.TemplateNode(); slices.ContainsFunc(w.Path, isShared) ||
		sharesPath(template, "spec", "volumes") || sharesPath(template, "metadata", "annotations", backupExcludes) {
		return errors.New("a YAML anchor shares its pod's volumes or annotations with other text; write them out")
	}
	return nil
}

// readsBack reports whether the edited text holds exactly these pods. YAML has
// more forms than the edits know.
func readsBack(text string, want []corev1.PodTemplateSpec) bool {
	after, err := manifest.Parse("", []byte(text), manifest.Options{})
	return err == nil && slices.EqualFunc(after.Workloads, want, func(got *manifest.Workload, want corev1.PodTemplateSpec) bool {
		for _, volumes := range [][]corev1.Volume{got.Template.Spec.Volumes, want.Spec.Volumes} {
			slices.SortStableFunc(volumes, func(a, b corev1.Volume) int { return cmp.Compare(a.Name, b.Name) })
		}
		return reflect.DeepEqual(got.Template, want)
	})
}

// join makes one stream that kubectl reads. A single file gains nothing.
func join(files []*manifest.File, text func(*manifest.File) string) string {
	if len(files) == 1 && files[0].HadBOM {
		return manifest.BOM + text(files[0])
	}
	separate := len(files) > 1 && slices.ContainsFunc(files, func(f *manifest.File) bool { return !f.JSON })
	var out strings.Builder
	for i, f := range files {
		if i > 0 && !strings.HasSuffix(out.String(), "\n") {
			out.WriteString("\n")
		}
		if separate && !strings.HasPrefix(f.Text, "---") {
			out.WriteString("---\n")
		}
		out.WriteString(text(f))
	}
	return out.String()
}
