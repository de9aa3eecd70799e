package template

import (
	"encoding/json"
	"errors"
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
				variable = append(variable, variableKey{scalar: *s})
			} else if name, ok := key.(string); ok {
				fixed = append(fixed, name)
			}
		}
		if err := w.value(); err != nil {
			return err
		}
	}
	w.addKeys(fixed, variable)
	_, _, err = w.next(false)
	return err
}

// next reads a token, and places its placeholders if it has any.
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
	at := span{from + strings.IndexByte(w.body[from:], '"'), int(w.decoder.InputOffset())}
	bare := at == w.spans[w.split(meaning).first]
	s, err := w.scalarFor(meaning, isKey, bare)
	if bare && s.holes[0].kind == stringKind {
		w.quote(s, edit{span: at})
	} else {
		w.placeAll(s, inQuotes)
	}
	return token, &s, err
}
