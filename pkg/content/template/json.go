package template

import (
	"encoding/json"
	"errors"
	"slices"
	"strings"

	"github.com/keymount/keymount/pkg/fault"
)

// locateJSON finds the strings and bare values that hold placeholders.
func locateJSON(k *skeleton) error {
	if err := k.firstProblem(); err != nil {
		return err
	}
	inString := false
	k.build(func(i int) (string, string) {
		if inString = endsInString(k.literals[i], inString); inString {
			return "", ""
		}
		return `"`, `"`
	})
	// Unmarshal also bounds the depth of the walk. Its message quotes the text.
	if bad, ok := errors.AsType[*json.SyntaxError](json.Unmarshal([]byte(k.body), new(json.RawMessage))); ok {
		problem := "the template is not valid JSON; a placeholder is a whole value or stands inside a quoted string, and anything else needs syntax: text"
		if strings.Contains(bad.Error(), "max depth") {
			problem = "the template exceeds the depth that a JSON parser accepts; nest it less"
		}
		return k.invalid(k.sourceOffset(int(bad.Offset)-1), problem, "")
	}
	w := jsonWalker{k, json.NewDecoder(strings.NewReader(k.body))}
	w.decoder.UseNumber()
	return w.value()
}

// endsInString reports whether a string is open at the end of text.
func endsInString(text string, inString bool) bool {
	for i := 0; i < len(text); i++ {
		switch text[i] {
		case '\\':
			i++
		case '"':
			inString = !inString
		}
	}
	return inString
}

// sourceOffset maps an offset in body to one in the template.
func (k *skeleton) sourceOffset(offset int) int {
	i, _ := slices.BinarySearchFunc(k.spans, offset, func(s span, offset int) int { return s.end - 1 - offset })
	from, literalStart := 0, 0
	if i > 0 {
		from, literalStart = k.holes[i-1].offset+len(k.holes[i-1].spelling), k.spans[i-1].end
	}
	if i < len(k.holes) && offset >= k.spans[i].start {
		return k.holes[i].offset
	}
	before := k.body[literalStart:max(offset, literalStart)]
	if !strings.HasPrefix(k.text[from:], before) { // Each escape lost a byte.
		from += strings.Count(before, defaultOpen)
	}
	return min(from+len(before), len(k.text))
}

type jsonWalker struct {
	*skeleton
	decoder *json.Decoder
}

func (w jsonWalker) value() error {
	token, _, err := w.next(false)
	if _, opens := token.(json.Delim); !opens || err != nil {
		return err
	}
	var fixed []string
	var variable []variableKey
	for w.decoder.More() {
		if token == json.Delim('{') {
			key, s, err := w.next(true)
			if err != nil {
				return err
			}
			if s != nil {
				variable = append(variable, variableKey{scalar: s})
			} else if name, ok := key.(string); ok {
				fixed = append(fixed, name)
			}
		}
		if err := w.value(); err != nil {
			return err
		}
	}
	if len(variable) > 0 {
		w.keySets = append(w.keySets, newKeySet(fixed, variable))
	}
	_, _, err = w.next(false)
	return err
}

// next reads a token, and records its scalar if it holds placeholders.
func (w jsonWalker) next(isKey bool) (json.Token, *scalar, error) {
	from := int(w.decoder.InputOffset())
	token, err := w.decoder.Token()
	if err != nil {
		return nil, nil, fault.Errorf(fault.Internal, "%s: cannot read JSON that was found valid", w.position(w.sourceOffset(from)))
	}
	meaning, _ := token.(string)
	if !strings.Contains(meaning, w.mark) {
		return token, nil, nil
	}
	s, first, err := w.scalarFor(meaning, isKey)
	if err != nil {
		return nil, nil, err
	}
	at := span{from + strings.IndexByte(w.body[from:], '"'), int(w.decoder.InputOffset())}
	bare := at == w.spans[first]
	switch {
	case !bare:
		s.style = doubleQuoted
	case s.holes[0].kind == stringKind:
		s.style = flowing
	}
	w.place(s, first, at)
	return token, s, w.checkTyped(s, bare)
}
