package template

import (
	"bytes"
	"errors"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf16"
	"unicode/utf8"
)

const propertyBlanks = " \t\f"

// locateProperties tells keys from values and comments, as java.util.Properties
// does. Values are escaped where they stand, so nothing else needs reading.
func locateProperties(k *skeleton) error {
	k.build(nil)
	var fixed []string
	var variable []variableKey
	for rest := k.body; rest != ""; {
		switch {
		case strings.IndexByte(propertyBlanks+"\r\n", rest[0]) >= 0:
			rest = rest[1:]
			continue
		case strings.HasPrefix(rest, "\\\n") || strings.HasPrefix(rest, "\\\r"):
			rest = rest[2:]
			continue
		case rest[0] == '#' || rest[0] == '!':
			rest = rest[len(firstLine(rest)):]
			continue
		case len(fixed)+len(variable) == maxEntries:
			return tooMany(maxEntries, "settings")
		}
		var key, value string
		key, rest = cutUnescaped(rest, propertyBlanks+"=:\r\n")
		value, rest = cutUnescaped(rest, "\r\n")

		name, err := k.placeProperty(key, inPropertyKey)
		switch {
		case err != nil:
			return err
		case len(name.holes) == 0:
			fixed = append(fixed, unescapeProperty(key))
		case name.hasRaw():
		case strings.Trim(value, propertyBlanks) == "":
			return k.refuse(name.holes[0], "is in a key with no = after it; add that, or add raw if the value holds whole settings")
		default:
			variable = append(variable, propertyKey(name))
		}
		if _, err := k.placeProperty(value, inProperty); err != nil {
			return err
		}
	}
	k.addKeys(fixed, variable)
	return nil
}

// cutUnescaped cuts text before the first of the given bytes that is not part of
// an escape. A continued line's indentation is part of one.
func cutUnescaped(text, stops string) (before, rest string) {
	for rest = text; rest != "" && strings.IndexByte(stops, rest[0]) < 0; {
		switch {
		case rest[0] != '\\' || len(rest) == 1:
			rest = rest[1:]
		case rest[1] == '\r' || rest[1] == '\n':
			rest = continuation(rest[1:])
		default:
			rest = rest[2:]
		}
	}
	return text[:len(text)-len(rest)], rest
}

// continuation passes the line break that text starts with, and the indentation after it.
func continuation(text string) string {
	return strings.TrimLeft(strings.TrimPrefix(strings.TrimPrefix(text, "\r"), "\n"), propertyBlanks)
}

// placeProperty places the placeholders of a key or value. The scalar's text is as it is spelt.
func (k *skeleton) placeProperty(text string, in slot) (scalar, error) {
	if !strings.Contains(text, k.mark) {
		return scalar{}, nil
	}
	s, err := k.scalarFor(text, in == inPropertyKey, false)
	if err != nil {
		return s, err
	}
	for i, p := range s.holes {
		if p.kind != raw && endsInEscape(s.meant[i]) {
			return s, k.refuse(p, "follows a backslash, which would change its value; double the backslash")
		}
	}
	k.placeAll(s, in)
	if last := len(s.holes) - 1; in == inProperty && k.implied && isBlank(s.meant[last+1]) {
		k.place(s.first+last, endOfProperty)
	}
	return s, nil
}

// endsInEscape reports whether text stops after a backslash, or inside \uXXXX.
func endsInEscape(text string) bool {
	end := strings.LastIndexByte(text, '\\') + 1
	backslashes, tail := end-len(strings.TrimRight(text[:end], `\`)), text[end:]
	return backslashes%2 == 1 && (tail == "" || tail[0] == 'u' && len(tail) < len("uXXXX"))
}

func propertyKey(s scalar) variableKey {
	key := variableKey{scalar: s}
	if s.meant[0] == "" {
		key.check = func(name []byte) error {
			if len(name) == 0 || name[0] == '#' || name[0] == '!' {
				return errors.New("makes this key empty, or starts it with # or ! like a comment; change the value, or add raw if a comment is meant")
			}
			return nil
		}
	}
	for i, text := range s.meant {
		s.meant[i] = unescapeProperty(text)
	}
	return key
}

func unescapeProperty(text string) string {
	if !strings.Contains(text, `\`) {
		return text
	}
	var units []uint16
	for text != "" {
		escaped := text[0] == '\\' && len(text) > 1
		if escaped {
			text = text[1:]
		}
		r, size := utf8.DecodeRuneInString(text)
		switch named := strings.IndexRune("tnrf", r); {
		case escaped && (r == '\r' || r == '\n'):
			text = continuation(text)
			continue
		case escaped && r == 'u' && len(text) >= len("uXXXX"):
			unit, _ := strconv.ParseUint(text[1:len("uXXXX")], 16, 16) // Java refuses the file if this fails.
			units, size = append(units, uint16(unit)), len("uXXXX")
		case escaped && named >= 0:
			units = append(units, uint16("\t\n\r\f"[named]))
		default:
			units = utf16.AppendRune(units, r)
		}
		text = text[size:]
	}
	return string(utf16.Decode(units))
}

// toProperty writes ASCII only, which reads the same as ISO 8859-1 and as UTF-8.
func toProperty(v []byte) (func(*writer), error) {
	return func(w *writer) {
		if len(v) > 0 && bytes.ContainsAny(v[:1], " =:") { // It would be taken for part of the separator.
			w.text(`\`)
		}
		w.escaping(v, specialInProperty, backslashed)
	}, checkUTF8(v)
}

func toPropertyKey(v []byte) (func(*writer), error) {
	return func(w *writer) {
		w.escaping(v, func(r rune) bool { return specialInProperty(r) || r == ' ' || r == '=' || r == ':' }, backslashed)
	}, checkUTF8(v)
}

func specialInProperty(r rune) bool { return r < ' ' || r >= unicode.MaxASCII || r == '\\' }

// toLastProperty refuses one line with a final newline, as echo leaves it. As
// plain text that newline would end the setting, and escaped it is part of it.
// Only the author knows which is meant.
func toLastProperty(v []byte) (func(*writer), error) {
	if line := cutFinalNewline(v); len(line) < len(v) && !bytes.ContainsAny(line, "\r\n") {
		return nil, errors.New("ends in a line break, which would become part of the setting; add trim to drop it, or set syntax: properties to keep it")
	}
	return toProperty(v)
}
