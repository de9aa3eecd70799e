package template

import (
	"bytes"
	"errors"
)

// slot is the kind of place that a placeholder stands in. All that a syntax does
// is give each placeholder its slot, which then checks and spells the value.
type slot int

const (
	inComment slot = iota // The placeholder stays as it is spelt.
	verbatim              // Nothing is checked or escaped.
	inQuotes              // Between the double quotes of YAML, JSON or TOML.
	inLine                // In a line of text that holds more than placeholders.
	endOfLine             // At the end of such a line.
	inPropertyKey
	inProperty
	endOfProperty // At the end of a setting whose author did not name the syntax.
	tomlLiteral   // A whole TOML value without quotes.
)

// fill is the slot's conversion.
func (s slot) fill(v []byte) (func(*writer), error) {
	switch s {
	case inQuotes:
		return func(w *writer) { w.quotedContent(v) }, checkUTF8(v)
	case inLine:
		return oneLine(v, v)
	case endOfLine:
		return oneLine(v, cutFinalNewline(v))
	case inPropertyKey:
		return toPropertyKey(v)
	case inProperty:
		return toProperty(v)
	case endOfProperty:
		return toLastProperty(v)
	case tomlLiteral:
		return toTOMLLiteral(v)
	default:
		return unchanged(v)
	}
}

func cutFinalNewline(v []byte) []byte {
	return bytes.TrimSuffix(bytes.TrimSuffix(v, []byte("\n")), []byte("\r"))
}

// oneLine refuses v if the given part of it holds a line break.
func oneLine(v, checked []byte) (func(*writer), error) {
	if bytes.ContainsAny(checked, "\r\n") {
		return nil, errors.New("holds a line break, which would add a line to the text around it; trim removes a final one, and raw allows any")
	}
	return unchanged(v)
}
