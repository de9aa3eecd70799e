package render

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"unicode/utf8"

	"github.com/keymount/keymount/pkg/content/keystore"
	"github.com/keymount/keymount/pkg/content/spec"
	"github.com/keymount/keymount/pkg/content/yamlnode"
	"github.com/keymount/keymount/pkg/fault"
)

// check refuses an item's content if it does not parse as the item's check says.
func (r *renderer) check(item *spec.Item, data []byte) {
	var err error
	switch item.Check {
	case spec.CheckJSON:
		err = checkJSON(data)
	case spec.CheckPEM:
		if r.reserveParse(item.Place, len(data)*bytesPerPEMByte) {
			err = keystore.CheckPEM(data)
		}
	case spec.CheckYAML:
		if !r.reserveParse(item.Place, len(data)*bytesPerTemplateByte) {
			return
		}
		text := string(data)
		if err := yamlnode.CheckCost(text); err != nil {
			r.faults.Addf(item.Place, fault.Limit, "the file %q cannot be checked: %w; split it, or remove check", item.Path, err)
			return
		}
		err = checkYAML(text)
	}
	if err == nil {
		return
	}
	what := fmt.Sprintf("the file %q", item.Path)
	if item.Value.Key != nil {
		what = r.describeValue(item.Value)
	}
	r.faults.Addf(item.Place, fault.Invalid, "check %s: %s %w", item.Check, what, err)
}

// checkJSON gives only a position, since the library's message quotes the text.
func checkJSON(data []byte) error {
	switch {
	case bytes.HasPrefix(data, []byte("\ufeff")):
		return errors.New("starts with a byte order mark, which many JSON parsers refuse; save it without one")
	case !utf8.Valid(data):
		return errors.New("is not UTF-8; save it in that encoding")
	case json.Valid(data):
		return nil
	}
	line := 1
	if syntax, ok := errors.AsType[*json.SyntaxError](json.Unmarshal(data, &struct{}{})); ok {
		line += bytes.Count(data[:max(syntax.Offset-1, 0)], []byte("\n"))
	}
	return fmt.Errorf("is not valid JSON at line %d; correct it", line)
}

func checkYAML(text string) error {
	for _, problem := range yamlnode.Documents(text) {
		if problem != nil {
			return fmt.Errorf("is not valid YAML near line %d: %s; correct it", max(problem.Line, 1), problem.Message)
		}
	}
	return nil
}
