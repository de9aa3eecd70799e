package manifest

import (
	"encoding/base64"
	"encoding/json"
	"fmt"
	"iter"
	"maps"
	"reflect"
	"strconv"
	"strings"
	"sync"

	"go.yaml.in/yaml/v3"
	corev1 "k8s.io/api/core/v1"

	"github.com/keymount/keymount/pkg/content/spec"
)

// decoder fills API types from nodes by the API server's rules. Going through
// JSON instead would lose the lines, stop at the first fault and quote values.
type decoder struct {
	resource *Resource
	faults   []error
}

// fieldIndexes caches, for each struct type, its fields by JSON name.
var fieldIndexes sync.Map

func fieldsOf(t reflect.Type) map[string][]int {
	if cached, ok := fieldIndexes.Load(t); ok {
		return cached.(map[string][]int)
	}
	fields := map[string][]int{}
	for _, field := range reflect.VisibleFields(t) {
		name, _, _ := strings.Cut(field.Tag.Get("json"), ",")
		parent := t.Field(field.Index[0])
		if name != "" && (len(field.Index) == 1 || !hasJSONName(parent)) {
			fields[name] = field.Index
		}
	}
	fieldIndexes.Store(t, fields)
	return fields
}

func hasJSONName(field reflect.StructField) bool {
	tag := field.Tag.Get("json")
	return tag != "" && tag[0] != ','
}

// isStrict says where unknown and repeated keys are refused. Elsewhere they are
// no concern of a volume, and may belong to a newer Kubernetes.
func isStrict(t reflect.Type) bool {
	return t == reflect.TypeFor[corev1.CSIVolumeSource]() || t == reflect.TypeFor[corev1.Secret]() || t == reflect.TypeFor[corev1.ConfigMap]()
}

func (d *decoder) fail(n *yaml.Node, format string, args ...any) {
	d.faults = append(d.faults, d.resource.File.At(n).Errorf("%s: %s", d.resource, fmt.Sprintf(format, args...)))
}

// into decodes n, which may be nil, into what target points to.
func (d *decoder) into(n *yaml.Node, name string, target any) {
	if n != nil {
		d.decode(n, name, reflect.ValueOf(target).Elem(), false)
	}
}

func (d *decoder) decode(n *yaml.Node, name string, v reflect.Value, strict bool) {
	n = Resolve(n)
	scalar := Scalar(n)
	if n.Kind == yaml.ScalarNode && scalar == nil { // Null is unset.
		return
	}
	if v.Kind() == reflect.Pointer {
		v.Set(reflect.New(v.Type().Elem()))
		v = v.Elem()
	}
	_, custom := reflect.TypeAssert[json.Unmarshaler](v.Addr())
	switch kind := v.Kind(); {
	case kind == reflect.Struct && !custom, kind == reflect.Map:
		d.mapping(n, name, v, strict)
	case kind == reflect.Slice && v.Type().Elem().Kind() != reflect.Uint8:
		d.list(n, name, v)
	case custom && n.Kind != yaml.ScalarNode:
		// Only managedFields holds such a thing.
	default:
		if want := setScalar(v, scalar); want != "" {
			d.fail(n, "%s must be %s", name, want)
		}
	}
}

func (d *decoder) list(n *yaml.Node, name string, v reflect.Value) {
	if n.Kind != yaml.SequenceNode {
		d.fail(n, "%s must be a list", name)
		return
	}
	v.Set(reflect.MakeSlice(v.Type(), len(n.Content), len(n.Content)))
	for i, item := range n.Content {
		d.decode(item, name+"["+strconv.Itoa(i)+"]", v.Index(i), false)
	}
}

func (d *decoder) mapping(n *yaml.Node, name string, v reflect.Value, strict bool) {
	if n.Kind != yaml.MappingNode {
		d.fail(n, "%s must be a mapping of keys to values", name)
		return
	}
	entries := Entries(n)
	if strict = strict && v.Kind() == reflect.Map || isStrict(v.Type()); strict {
		d.refuseRepeats(entries)
	}
	if v.Kind() == reflect.Map {
		v.Set(reflect.MakeMapWithSize(v.Type(), len(n.Content)/2))
		for e := range entries {
			element := reflect.New(v.Type().Elem()).Elem()
			d.decode(e.Value, name+"."+e.Name, element, false)
			v.SetMapIndex(reflect.ValueOf(e.Name).Convert(v.Type().Key()), element)
		}
		return
	}
	fields := fieldsOf(v.Type())
	for e := range entries {
		if index, ok := fields[e.Name]; ok {
			field := v.FieldByIndex(index)
			field.SetZero()
			d.decode(e.Value, e.Name, field, strict)
		} else if strict {
			// The key is not shown, as it can be part of a value that lost its indentation.
			d.fail(e.Key, "%s has no such field%s", name, spec.Suggest(e.Name, maps.Keys(fields)))
		}
	}
}

func (d *decoder) refuseRepeats(entries iter.Seq[Entry]) {
	first := map[string]int{}
	for e := range entries {
		if line, ok := first[e.Name]; ok {
			d.fail(e.Key, "%q is already set on line %d", e.Name, line)
		} else if !e.Merged {
			first[e.Name] = e.Key.Line
		}
	}
}

// setScalar stores a scalar, or says what v needs instead.
func setScalar(v reflect.Value, scalar any) (want string) {
	s, isString := scalar.(string)
	switch v.Kind() {
	case reflect.String:
		v.SetString(s)
		if scalar == nil {
			return `a string; for YAML inside it, write "|" after the colon`
		} else if !isString {
			// The spelling serves further checks, so that this fault causes no others.
			v.SetString(fmt.Sprint(scalar))
			return "a string; put it in quotes"
		}
		return ""
	case reflect.Slice:
		data, err := base64.StdEncoding.DecodeString(s)
		if !isString || err != nil {
			return "base64 (plain text goes in a Secret's stringData or a ConfigMap's data)"
		}
		v.SetBytes(data)
		return ""
	case reflect.Bool:
		want = "true or false, without quotes"
	case reflect.Struct:
		want = "a valid " + v.Type().Name()
	default:
		want = "a whole number in range, without quotes"
	}
	encoded, err := json.Marshal(scalar)
	if err != nil || scalar == nil || json.Unmarshal(encoded, v.Addr().Interface()) != nil {
		return want
	}
	return ""
}
