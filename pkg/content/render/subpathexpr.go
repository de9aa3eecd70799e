package render

import (
	"regexp"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/keymount/keymount/pkg/content/spec"
	"github.com/keymount/keymount/pkg/fault"
)

// reference matches what Kubernetes expands: $(NAME), and $$ for a dollar sign.
var reference = regexp.MustCompile(`\$\$|\$\([^)]*\)`)

// maxExpandedBytes bounds what the variables of one pod expand to. Past it, they count as unknown.
const maxExpandedBytes = 1 << 20

// environment holds those of a container's variables that the pod's spec alone decides.
type environment struct {
	values map[string]string
	room   *int
}

// staticEnv evaluates a container's env in order, as kubelet does. It ignores
// envFrom, since env takes precedence and nothing undefined is ever expanded.
func (b *binder) staticEnv(c *corev1.Container) environment {
	env := environment{map[string]string{}, &b.room}
	if !slices.ContainsFunc(c.VolumeMounts, func(m corev1.VolumeMount) bool { return m.SubPathExpr != "" }) {
		return env
	}
	for _, variable := range c.Env {
		value, known := "", false
		if variable.ValueFrom == nil {
			value, known = env.expand(variable.Value, func(string) {})
		} else if ref := variable.ValueFrom.FieldRef; ref != nil {
			if field, err := spec.ParsePodField(ref.FieldPath); err == nil && b.room > 0 {
				value, known = string(podField(b.pod, *field)), true
				b.room -= len(value)
			}
		}
		if known && len(value) <= pathMax {
			env.values[variable.Name] = value
		} else {
			delete(env.values, variable.Name)
		}
	}
	return env
}

// expand replaces the references in a text, and passes on the name of each that
// gives nothing. It fails if one is unknown, or if the result is too long for a path.
func (env environment) expand(text string, blank func(name string)) (string, bool) {
	size := len(text)
	if size > pathMax {
		return "", false
	}
	ok := true
	result := reference.ReplaceAllStringFunc(text, func(match string) string {
		if match == "$$" {
			return "$"
		}
		name := match[2 : len(match)-1]
		value, known := env.values[name]
		if value == "" {
			blank(name)
		}
		size += len(value)
		if ok = ok && known && size <= 2*pathMax && len(value) <= *env.room; !ok {
			return ""
		}
		*env.room -= len(value)
		return value
	})
	return result, ok
}

// subPath resolves a subPathExpr. As for kubelet, an empty variable is an error.
func (env environment) subPath(expr string) (string, error) {
	var err error
	result, ok := env.expand(expr, func(name string) {
		err = fault.Errorf(fault.Invalid, "subPathExpr %.80q uses $(%.80s), which is empty or not known when volumes are mounted; "+
			"define it in the container's env by a literal value, or by a fieldRef to the pod's metadata or spec", expr, name)
	})
	if err == nil && !ok {
		err = fault.Errorf(fault.Limit, "subPathExpr %.80q gives a path over the limit of %d bytes; shorten it", expr, spec.MaxPathBytes)
	}
	return result, err
}
