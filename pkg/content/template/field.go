package template

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
)

// What reading JSON allocates: the decoder's buffers, and the index of members.
const (
	bytesPerJSONByte   = 6
	bytesPerJSONLevel  = 2 << 10
	bytesPerJSONMember = 192
)

// identity tells slices apart by their memory, without reading them.
type identity struct {
	first *byte
	len   int
}

// parseFieldPath splits a.b at its dots. As in kubectl, `\.` is a dot inside a name.
func parseFieldPath(text string) ([]string, error) {
	const dot = "\n" // No placeholder holds one.
	path := strings.Split(strings.ReplaceAll(text, `\.`, dot), ".")
	if slices.Contains(path, "") {
		return nil, errors.New(`field needs names with dots between them, as in field db.hosts.0; write \. for a dot inside a name`)
	}
	for i := range path {
		path[i] = strings.ReplaceAll(path[i], dot, ".")
	}
	return path, nil
}

// field returns one field of a JSON value: the text of a string, and anything else
// as it is spelt. Its error is a predicate for the variable.
func (r *run) field(v []byte, path []string) ([]byte, error) {
	v = bytes.TrimPrefix(v, []byte(byteOrderMark))
	for _, name := range path {
		members, err := r.members(v)
		if err != nil {
			return nil, err
		}
		var found bool
		switch v, found = members[name]; {
		case !found:
			return nil, fmt.Errorf(`has no field %.64q on that path; add it to the value, or correct the path (\. is a dot inside a name)`, name)
		case v == nil:
			return nil, fmt.Errorf("has the field %.64q twice; keep one", name)
		case string(v) == "null":
			return nil, fmt.Errorf("has null in the field %.64q; give it a value", name)
		}
	}
	if v[0] != '"' {
		return v, nil
	}
	if err := r.reserve(len(v)*bytesPerJSONByte, scratchStep); err != nil {
		return nil, err
	}
	var text string
	// The decoder silently turns half a surrogate pair into U+FFFD.
	if json.Unmarshal(v, &text) != nil || strings.Contains(text, "\uFFFD") &&
		strings.Count(text, "\uFFFD") > bytes.Count(v, []byte("\uFFFD"))+bytes.Count(bytes.ToLower(v), []byte(`\ufffd`)) {
		return nil, errors.New("has half a surrogate pair in that field, which is not text; encode the field with base64")
	}
	return []byte(text), nil
}

// members indexes an object by name or an array by position, once however many
// placeholders read it. A name that stands twice has a nil value.
func (r *run) members(v []byte) (map[string][]byte, error) {
	notJSON := errors.New("is not JSON in UTF-8; correct the value, or put unbase64 first if it is encoded")
	if len(v) == 0 {
		return nil, notJSON
	}
	id := identity{&v[0], len(v)}
	if members, known := r.indexed[id]; known {
		return members, nil
	}
	if err := r.reserve(bytesPerJSONLevel+len(v)*bytesPerJSONByte, scratchStep); err != nil {
		return nil, err
	}
	if !json.Valid(v) || checkUTF8(v) != nil {
		return nil, notJSON
	}
	// The text is valid, so the decoder cannot fail.
	decoder := json.NewDecoder(bytes.NewReader(v))
	opener, _ := decoder.Token()
	members := map[string][]byte{}
	var member json.RawMessage
	for i := 0; (opener == json.Delim('{') || opener == json.Delim('[')) && decoder.More(); i++ {
		if err := r.reserve(bytesPerJSONMember, scratchStep); err != nil {
			return nil, err
		}
		name := strconv.Itoa(i)
		if opener == json.Delim('{') {
			key, _ := decoder.Token()
			name, _ = key.(string)
		}
		_ = decoder.Decode(&member)
		end := int(decoder.InputOffset())
		if _, twice := members[name]; twice {
			members[name] = nil
		} else {
			members[name] = v[end-len(member) : end]
		}
	}
	r.indexed[id] = members
	return members, nil
}
