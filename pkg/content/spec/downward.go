package spec

import (
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/api/validate/content"

	"github.com/keymount/keymount/pkg/fault"
)

// The fields of a pod that a volume can hold.
const (
	FieldName           = "metadata.name"
	FieldNamespace      = "metadata.namespace"
	FieldUID            = "metadata.uid"
	FieldLabels         = "metadata.labels"
	FieldAnnotations    = "metadata.annotations"
	FieldNodeName       = "spec.nodeName"
	FieldServiceAccount = "spec.serviceAccountName"
)

// PodField is a fieldRef.
type PodField struct {
	// Path is one of the Field constants.
	Path string
	// Key selects one label or annotation. It is empty for all of them.
	Key string
}

// Resource is a resourceFieldRef.
type Resource struct {
	Place     Place
	Container string
	// Name is "cpu", "memory" or the like.
	Name string
	// Limit tells a limit from a request.
	Limit bool
	// Divisor is in thousandths for cpu, and in bytes for the others.
	Divisor int64
}

// ParsePodField checks a fieldPath.
func ParsePodField(fieldPath string) (*PodField, error) {
	known := []string{FieldName, FieldNamespace, FieldUID, FieldLabels, FieldAnnotations, FieldNodeName, FieldServiceAccount}
	path, subscript, subscripted := strings.Cut(fieldPath, "[")
	switch {
	case strings.HasPrefix(path, "status."):
		return nil, fault.Errorf(fault.Invalid, "%.80q is not known when volumes are mounted; use a container's environment variable", fieldPath)
	case !slices.Contains(known, path):
		return nil, fault.Errorf(fault.Invalid, "unknown field %.80q%s; use %s", path, Suggest(path, slices.Values(known)), oneOf(known))
	case !subscripted:
		return &PodField{Path: path}, nil
	case path != FieldLabels && path != FieldAnnotations:
		return nil, fault.Errorf(fault.Invalid, "%s has no keys; remove the brackets", path)
	}

	key, opened := strings.CutPrefix(subscript, "'")
	key, closed := strings.CutSuffix(key, "']")
	checked := key
	if path == FieldAnnotations {
		checked = strings.ToLower(key) // The API server ignores the case of an annotation's prefix.
	}
	if !opened || !closed || len(content.IsLabelKey(checked)) > 0 {
		return nil, fault.Errorf(fault.Invalid, "%.80q selects no valid key; write %s['name'] or %[2]s['prefix/name']", fieldPath, path)
	}
	return &PodField{Path: path, Key: key}, nil
}

func (v value) podItem() Item {
	m := v.mapping("path", "mode", "user", "group", "fieldRef", "resourceFieldRef")
	return Item{Place: v.at, Path: m.need("path").path(""), Perm: m.perm(), Value: m.reference("fieldRef", "resourceFieldRef")}
}

func (p *parser) podValue(read Value) Value {
	p.spec.PodValues = append(p.spec.PodValues, read)
	return read
}

func (v value) podField() *PodField {
	m := v.mapping("apiVersion", "fieldPath")
	m.get("apiVersion").enum("v1")
	text, ok := m.need("fieldPath").text()
	if !ok {
		return nil
	}
	field, err := ParsePodField(text)
	if err != nil {
		v.faults.Add(m.get("fieldPath").at, err)
	}
	return field
}

func (v value) resource() *Resource {
	m := v.mapping("containerName", "resource", "divisor")
	r := &Resource{Place: v.at}
	r.Container, _ = m.need("containerName").text()
	text, ok := m.need("resource").text()
	if !ok {
		return nil
	}
	list, name, _ := strings.Cut(text, ".")
	known := []string{
		"limits.cpu", "limits.memory", "limits.ephemeral-storage", "limits.hugepages-<size>",
		"requests.cpu", "requests.memory", "requests.ephemeral-storage", "requests.hugepages-<size>",
	}
	if !slices.Contains(known, text) && !strings.HasPrefix(text, "limits.hugepages-") && !strings.HasPrefix(text, "requests.hugepages-") {
		m.get("resource").refuseUnknown("resource", text, known)
		return nil
	}
	r.Name, r.Limit = name, list == "limits"

	// These are the divisors that the API server accepts. It prints an unset one as "0".
	divisors := []string{"0", "1", "1k", "1M", "1G", "1T", "1P", "1E", "1Ki", "1Mi", "1Gi", "1Ti", "1Pi", "1Ei"}
	scale := resource.Scale(0)
	if name == "cpu" {
		divisors, scale = []string{"0", "1", "1m"}, resource.Milli
	}
	divisor, ok := m.get("divisor").text()
	if ok && !slices.Contains(divisors, divisor) {
		m.get("divisor").refuse("%.20q is no divisor for %.80s; use %s", divisor, name, oneOf(divisors[1:]))
		return nil
	}
	if !ok || divisor == "0" {
		divisor = "1"
	}
	r.Divisor = new(resource.MustParse(divisor)).ScaledValue(scale)
	return r
}
