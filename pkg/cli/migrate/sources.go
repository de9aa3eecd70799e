package migrate

import (
	"path"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/keymount/keymount/pkg/content/spec"
)

// source is a Secret, a ConfigMap or, with a zero ref, the downward API.
type source struct {
	ref      spec.Ref
	items    []corev1.KeyToPath
	optional bool
}

// whole reports whether every key becomes a file.
func (s source) whole() bool { return s.ref.Kind != "" && len(s.items) == 0 }

// sourcesOf gives a built-in volume in one shape, with its default mode.
func sourcesOf(v *corev1.Volume, namespace string) ([]source, *int32) {
	object := func(kind spec.Kind, name string, items []corev1.KeyToPath, optional *bool) source {
		return source{spec.Ref{Kind: kind, Namespace: namespace, Name: name}, items, optional != nil && *optional}
	}
	if s := v.Secret; s != nil {
		return []source{object(spec.Secret, s.SecretName, s.Items, s.Optional)}, s.DefaultMode
	}
	if m := v.ConfigMap; m != nil {
		return []source{object(spec.ConfigMap, m.Name, m.Items, m.Optional)}, m.DefaultMode
	}
	sources := make([]source, len(v.Projected.Sources))
	for i, p := range v.Projected.Sources {
		switch {
		case p.Secret != nil:
			sources[i] = object(spec.Secret, p.Secret.Name, p.Secret.Items, p.Secret.Optional)
		case p.ConfigMap != nil:
			sources[i] = object(spec.ConfigMap, p.ConfigMap.Name, p.ConfigMap.Items, p.ConfigMap.Optional)
		case p.DownwardAPI != nil:
			for _, item := range p.DownwardAPI.Items {
				sources[i].items = append(sources[i].items, corev1.KeyToPath{Path: item.Path, Mode: item.Mode})
			}
		}
	}
	return sources, v.Projected.DefaultMode
}

// needOverride marks each source that could, with any keys, claim the path of an
// earlier one. Kubelet lets it win, and Keymount must be asked to.
func needOverride(sources []source) []bool {
	need := make([]bool, len(sources))
	taken := map[string]bool{}
	var afterWhole, afterTopLevel bool
	for i, s := range sources {
		topLevel := s.whole()
		for _, item := range s.items {
			name := path.Clean(item.Path)
			topLevel = topLevel || !strings.Contains(name, "/")
			need[i] = need[i] || taken[name]
			taken[name] = true
		}
		need[i] = need[i] || topLevel && afterWhole || s.whole() && afterTopLevel
		afterWhole, afterTopLevel = afterWhole || s.whole(), afterTopLevel || topLevel
	}
	return need
}
