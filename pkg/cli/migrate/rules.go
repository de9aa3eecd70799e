package migrate

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/keymount/keymount/pkg/cli/manifest"
	"github.com/keymount/keymount/pkg/content/render"
	"github.com/keymount/keymount/pkg/content/spec"
)

// The chart's admission policy has the rules of this file too, as they apply in
// a labelled namespace. TestPolicyAndMigrateAgree compares them.

const (
	liveLabel      = "keymount.dev/live"
	skipAnnotation = "keymount.dev/skip"
	// Velero's file backup passes over built-in volumes, and copies csi volumes unless they are listed here.
	backupExcludes = "backup.velero.io/backup-volumes-excludes"
)

var (
	kubeletAnnotations = regexp.MustCompile(`^metadata\.annotations($|\['kubernetes\.io/config\.)`)
	reservedPath       = regexp.MustCompile(`^(\./+)+\.\.`)
)

// checkPod says why none of a pod's volumes is converted.
func checkPod(w *manifest.Workload) error {
	meta, pod := &w.Template.ObjectMeta, &w.Template.Spec
	live, labelled := meta.Labels[liveLabel]
	_, mirror := meta.Annotations[corev1.MirrorPodAnnotationKey]
	// Read as written, since a variable that is filled in later may be true.
	hostNetwork := manifest.Scalar(manifest.Lookup(w.TemplateNode(), "spec", "hostNetwork"))
	const optIn = "; label the pod " + liveLabel + `: "true" to convert it all the same`
	switch {
	case labelled && live != "true":
		return fmt.Errorf("the pod has the label %s: %q", liveLabel, live)
	case meta.Labels["app.kubernetes.io/name"] == "keymount":
		return errors.New("the driver's own pods cannot wait for the driver")
	case pod.OS != nil && pod.OS.Name == corev1.Windows, pod.NodeSelector[corev1.LabelOSStable] == string(corev1.Windows):
		return errors.New("the driver does not run on Windows")
	case mirror:
		return errors.New("the pod mirrors a static pod")
	case labelled:
		return nil
	case hostNetwork != nil && hostNetwork != false, pod.PriorityClassName == "system-node-critical", pod.PriorityClassName == "system-cluster-critical":
		return errors.New("a node may need a hostNetwork or system-critical pod before the driver can run" + optIn)
	case pod.RuntimeClassName != nil:
		return errors.New("the pod's runtime class may be a sandbox" + optIn)
	}
	return nil
}

// volumeRules is what the rules need to know of one pod, gathered once.
type volumeRules struct {
	taken, skipped, mounted, computed, companions map[string]bool
}

func newVolumeRules(pod *corev1.PodTemplateSpec) volumeRules {
	r := volumeRules{map[string]bool{}, map[string]bool{}, map[string]bool{}, map[string]bool{}, map[string]bool{}}
	for _, v := range pod.Spec.Volumes {
		r.taken[v.Name] = true
		if v.CSI != nil {
			r.companions[v.CSI.VolumeAttributes["from"]] = true
		}
	}
	for name := range strings.FieldsFuncSeq(pod.Annotations[skipAnnotation], func(c rune) bool { return c == ',' || unicode.IsSpace(c) }) {
		r.skipped[name] = true
	}
	for _, c := range slices.Concat(pod.Spec.InitContainers, pod.Spec.Containers) {
		for _, m := range c.VolumeMounts {
			r.mounted[m.Name] = true
			r.computed[m.Name] = r.computed[m.Name] || m.SubPathExpr != ""
		}
	}
	return r
}

// isCandidate reports whether v is a built-in volume that has not been converted yet.
func (r volumeRules) isCandidate(v *corev1.Volume) bool {
	return (v.Secret != nil || v.ConfigMap != nil || v.Projected != nil) && (r.mounted[v.Name] || !r.companions[v.Name])
}

// companion returns the new name of the pod's index-th volume, or why it is left alone.
func (r volumeRules) companion(v *corev1.Volume, index int) (string, error) {
	name := v.Name + "-source"
	if len(name) > validation.DNS1123LabelMaxLength || r.taken[name] {
		name = "keymount-source-" + strconv.Itoa(index)
	}
	switch {
	case r.skipped[v.Name]:
		return "", errors.New("the annotation " + skipAnnotation + " names it")
	case !r.mounted[v.Name]:
		return "", errors.New("no container mounts it; if an operator adds the mount, label the namespace instead")
	case r.computed[v.Name]:
		return "", errors.New("a container mounts it by subPathExpr, which only kubelet can always resolve")
	case r.taken[name]:
		return "", fmt.Errorf("its companion would be named %q, which another volume is", name)
	}
	return name, checkSources(v)
}

// checkSources refuses what only kubelet can fill exactly.
func checkSources(v *corev1.Volume) error {
	sources := render.Projections(v)
	if len(sources) > spec.MaxBuiltInObjects {
		return fmt.Errorf("it has over %d sources", spec.MaxBuiltInObjects)
	}
	var paths []string
	for _, source := range sources {
		var items []corev1.KeyToPath
		switch {
		case source.Secret != nil:
			items = source.Secret.Items
		case source.ConfigMap != nil:
			items = source.ConfigMap.Items
		case source.DownwardAPI == nil:
			return errors.New("only kubelet provides a source other than secret, configMap and downwardAPI, such as a token")
		default:
			for _, item := range source.DownwardAPI.Items {
				if item.FieldRef != nil && kubeletAnnotations.MatchString(item.FieldRef.FieldPath) {
					return errors.New("kubelet adds annotations of its own to metadata.annotations")
				}
				if item.ResourceFieldRef != nil && strings.HasPrefix(item.ResourceFieldRef.Resource, "limits.") {
					return errors.New("only kubelet knows what to write for a limit that is not set")
				}
				paths = append(paths, item.Path)
			}
		}
		for _, item := range items {
			paths = append(paths, item.Path)
		}
	}
	if slices.ContainsFunc(paths, reservedPath.MatchString) {
		return errors.New(`one of its paths starts with ".." once cleaned`)
	}
	return nil
}
