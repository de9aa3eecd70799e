package template

import (
	"bytes"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"
)

const maxIndent = 128

// kind says how a filter's result enters a YAML or JSON document.
type kind int

const (
	stringKind kind = iota // escaped, as a string or part of one
	typed                  // a whole number or boolean
	raw                    // unchecked
)

// A conversion checks a value and returns what writes the result. Its error is
// a predicate for the variable, and never derives from a library's message.
type conversion func(v []byte) (func(*writer), error)

type filter struct {
	name  string
	kind  kind
	apply conversion
}

// parseFilter reads one filter with its argument.
func parseFilter(call string, syntax Syntax) (filter, error) {
	if strings.Contains(call, ":-") {
		return filter{}, errors.New("the default goes before the filters, as in NAME:-default|filter")
	}
	name, argument, _ := strings.Cut(strings.Trim(call, blanks), " ")
	f := lookUpFilter(name)
	switch {
	case name == "indent":
		n, err := strconv.Atoi(strings.Trim(argument, blanks))
		if err != nil || n < 0 || n > maxIndent {
			return f, fmt.Errorf("indent needs a number of spaces from 0 to %d, as in indent 4", maxIndent)
		}
		f.apply = indentBy(strings.Repeat(" ", n))
	case f.apply == nil:
		return f, fmt.Errorf("%.32q is none of url, shell, xml, pgpass, base64, unbase64, trim, json, indent, int, bool and raw", name)
	case argument != "":
		return f, fmt.Errorf("%s takes no argument", name)
	}
	switch {
	case syntax == Text && f.kind != stringKind:
		return f, fmt.Errorf("%s is for YAML and JSON; remove it, or set syntax to yaml or json", name)
	case syntax != Text && (name == "json" || name == "indent"):
		return f, fmt.Errorf("%s is for text, since values in YAML and JSON are quoted and indented for you; remove it, or set syntax to text", name)
	}
	return f, nil
}

func lookUpFilter(name string) filter {
	f := filter{name: name}
	switch name {
	case "url":
		f.apply = toURL
	case "shell":
		f.apply = toShell
	case "xml":
		f.apply = toXML
	case "pgpass":
		f.apply = toPgpass
	case "base64":
		f.apply = toBase64
	case "unbase64":
		f.apply = fromBase64
	case "trim":
		f.apply = trim
	case "json":
		f.apply = toQuoted
	case "int":
		f.apply, f.kind = toInt, typed
	case "bool":
		f.apply, f.kind = toBool, typed
	case "raw":
		f.apply, f.kind = unchanged, raw
	}
	return f
}

func unchanged(v []byte) (func(*writer), error) {
	return func(w *writer) { w.bytes(v) }, nil
}

func trim(v []byte) (func(*writer), error) {
	return unchanged(bytes.Trim(v, whitespace))
}

// toURL escapes all but RFC 3986's unreserved characters. Unlike the functions
// of net/url, that is right in every part of a URL.
func toURL(v []byte) (func(*writer), error) {
	return func(w *writer) {
		for _, c := range v {
			if isAlphanumeric(rune(c)) || c == '-' || c == '.' || c == '_' || c == '~' {
				w.bytes([]byte{c})
			} else {
				w.hex("%", rune(c), 2)
			}
		}
	}, nil
}

func toShell(v []byte) (func(*writer), error) {
	if slices.Contains(v, 0) {
		return nil, errors.New("holds a NUL byte, which a shell cannot carry; encode it with base64")
	}
	return func(w *writer) {
		w.text("'")
		w.replacing(v, '\'', `'\''`)
		w.text("'")
	}, nil
}

func toXML(v []byte) (func(*writer), error) {
	if err := checkUTF8(v); err != nil {
		return nil, err
	}
	if bytes.ContainsFunc(v, func(r rune) bool {
		return r < ' ' && r != '\t' && r != '\n' && r != '\r' || r == 0xFFFE || r == 0xFFFF
	}) {
		return nil, errors.New("holds a control character that XML cannot carry; encode it with base64")
	}
	return func(w *writer) {
		w.escaping(v, func(r rune) bool { return r < ' ' || strings.ContainsRune(`<>&'"`, r) }, func(w *writer, r rune) {
			if i := strings.IndexRune(`<>&'"`, r); i >= 0 {
				w.text([...]string{"&lt;", "&gt;", "&amp;", "&apos;", "&quot;"}[i])
				return
			}
			w.hex("&#x", r, 1) // Parsers would turn it into a space in an attribute.
			w.text(";")
		})
	}, nil
}

func toPgpass(v []byte) (func(*writer), error) {
	if bytes.ContainsAny(v, "\x00\r\n") {
		return nil, errors.New("holds a line break or NUL byte, which a pgpass field cannot carry; trim removes a final line break")
	}
	wildcard := string(v) == "*"
	return func(w *writer) {
		w.escaping(v, func(r rune) bool { return r == ':' || r == '\\' || wildcard }, backslashed)
	}, nil
}

func toBase64(v []byte) (func(*writer), error) {
	return func(w *writer) {
		w.appending(base64.StdEncoding.EncodedLen(len(v)), func(buf []byte) []byte {
			return base64.StdEncoding.AppendEncode(buf, v)
		})
	}, nil
}

func fromBase64(v []byte) (func(*writer), error) {
	decoder := func() io.Reader { return base64.NewDecoder(base64.StdEncoding, bytes.NewReader(v)) }
	n, err := io.Copy(io.Discard, decoder())
	// The stream decoder misses data after padding where its buffer ends there.
	if _, afterPadding, _ := bytes.Cut(v, []byte("=")); err != nil || len(bytes.Trim(afterPadding, "=\r\n")) > 0 {
		return nil, errors.New("is not padded standard base64; a Secret's data arrives decoded already")
	}
	return func(w *writer) {
		w.appending(int(n), func(buf []byte) []byte {
			buf = append(buf, make([]byte, n)...)
			_, _ = io.ReadFull(decoder(), buf[len(buf)-int(n):]) // It was read once already.
			return buf
		})
	}, nil
}

// toQuoted gives a double-quoted string that means the same in JSON and YAML.
func toQuoted(v []byte) (func(*writer), error) {
	return func(w *writer) {
		w.text(`"`)
		w.quotedContent(v)
		w.text(`"`)
	}, checkUTF8(v)
}

func indentBy(spaces string) conversion {
	return func(v []byte) (func(*writer), error) {
		return func(w *writer) {
			for line := range bytes.Lines(v) {
				if line[0] != '\n' && string(line) != "\r\n" {
					w.text(spaces)
				}
				w.bytes(line)
			}
		}, nil
	}
}

// toInt takes only the spellings that every YAML and JSON parser reads alike.
func toInt(v []byte) (func(*writer), error) {
	if n, err := strconv.ParseInt(string(v), 10, 64); err != nil || strconv.FormatInt(n, 10) != string(v) {
		return nil, errors.New("is not a 64-bit decimal integer without a plus sign or leading zeros; trim removes white space")
	}
	return unchanged(v)
}

func toBool(v []byte) (func(*writer), error) {
	switch string(v) {
	case "true", "True", "TRUE", "false", "False", "FALSE":
		return unchanged(bytes.ToLower(v))
	}
	return nil, errors.New("is neither true nor false; trim removes white space")
}

func checkUTF8(v []byte) error {
	if !utf8.Valid(v) {
		return errors.New("is not UTF-8 text, which this format needs; encode it with base64")
	}
	return nil
}
