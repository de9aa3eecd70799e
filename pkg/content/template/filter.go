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

// kind says how a filter's result enters a document.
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
	name string
	kind kind
	// multiline marks a filter whose line breaks are meant, or safely quoted.
	multiline bool
	// A filter has either a conversion or, if it is field, a path.
	convert conversion
	path    []string
}

// parseFilter reads one filter with its argument.
func parseFilter(call string, syntax Syntax) (filter, error) {
	if strings.Contains(call, ":-") {
		return filter{}, errors.New("the default goes before the filters, as in NAME:-default|filter")
	}
	name, argument, _ := strings.Cut(strings.Trim(call, blanks), " ")
	argument = strings.Trim(argument, blanks)
	f := lookUpFilter(name)
	switch {
	case name == "field":
		var err error
		f.path, err = parseFieldPath(argument)
		return f, err
	case name == "indent":
		n, err := strconv.Atoi(argument)
		if err != nil || n < 0 || n > maxIndent {
			return f, fmt.Errorf("indent needs a number of spaces from 0 to %d, as in indent 4", maxIndent)
		}
		f.convert, f.multiline = indentBy(strings.Repeat(" ", n)), true
	case f.convert == nil:
		return f, fmt.Errorf("%.32q is none of url, shell, xml, pgpass, base64, unbase64, trim, field, json, indent, int, bool and raw", name)
	case argument != "":
		return f, fmt.Errorf("%s takes no argument", name)
	}
	return f, f.checkSyntax(syntax)
}

// checkSyntax refuses a type where there are none, and a filter that does what the syntax does anyway.
func (f filter) checkSyntax(syntax Syntax) error {
	switch {
	case f.kind == typed && (syntax == Text || syntax == Properties):
		return fmt.Errorf("%s is for YAML, JSON and TOML; remove it, or set syntax to one of them", f.name)
	case (f.name == "json" || f.name == "indent") && syntax != Text && syntax != TOML,
		f.name == "pgpass" && (syntax == Properties || syntax == TOML):
		return fmt.Errorf("%s is for text, since values in %s are escaped for you; remove it, or set syntax to text", f.name, syntax)
	}
	return nil
}

func lookUpFilter(name string) filter {
	f := filter{name: name}
	switch name {
	case "url":
		f.convert = toURL
	case "shell":
		f.convert, f.multiline = toShell, true
	case "xml":
		f.convert = toXML
	case "pgpass":
		f.convert = toPgpass
	case "base64":
		f.convert = toBase64
	case "unbase64":
		f.convert = fromBase64
	case "trim":
		f.convert = trim
	case "json":
		f.convert = toQuoted
	case "int":
		f.convert, f.kind = toInt, typed
	case "bool":
		f.convert, f.kind = toBool, typed
	case "raw":
		f.convert, f.kind, f.multiline = unchanged, raw, true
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
