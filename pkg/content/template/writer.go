package template

import (
	"bytes"
	"unicode"
	"unicode/utf16"
	"unicode/utf8"
)

// writer collects output or, while it has no buffer, only measures it.
// Everything is written twice, so that its size is approved before any of it is
// allocated and no outgrown buffer is left holding a secret.
type writer struct {
	buf  []byte
	size int
}

// full reports that the output will be refused, so measuring more is wasted.
func (w *writer) full() bool { return w.size > maxWork }

func (w *writer) text(s string) {
	w.size += len(s)
	if w.buf != nil {
		w.buf = append(w.buf, s...)
	}
}

func (w *writer) bytes(b []byte) {
	w.size += len(b)
	if w.buf != nil {
		w.buf = append(w.buf, b...)
	}
}

// appending writes the n bytes that add appends.
func (w *writer) appending(n int, add func(buf []byte) []byte) {
	w.size += n
	if w.buf != nil {
		w.buf = add(w.buf)
	}
}

func (w *writer) hex(prefix string, r rune, digits int) {
	w.text(prefix)
	for shift := 4 * (digits - 1); shift >= 0; shift -= 4 {
		w.bytes([]byte{"0123456789ABCDEF"[r>>shift&0xF]})
	}
}

// replacing writes v with a replacement for each c.
func (w *writer) replacing(v []byte, c byte, replacement string) {
	for !w.full() {
		before, after, found := bytes.Cut(v, []byte{c})
		w.bytes(before)
		if !found {
			return
		}
		w.text(replacement)
		v = after
	}
}

// escaping writes v, leaving its special characters to escape.
func (w *writer) escaping(v []byte, special func(rune) bool, escape func(*writer, rune)) {
	for !w.full() {
		i := bytes.IndexFunc(v, special)
		if i < 0 {
			w.bytes(v)
			return
		}
		r, size := utf8.DecodeRune(v[i:])
		w.bytes(v[:i])
		escape(w, r)
		v = v[i+size:]
	}
}

// quotedContent writes the inside of a double-quoted YAML, JSON or TOML string.
func (w *writer) quotedContent(v []byte) {
	w.escaping(v, specialInQuotes, backslashed)
}

func specialInQuotes(r rune) bool { return r == '"' || r == '\\' || unprintable(r) }

// unprintable reports whether some YAML parser refuses r or reads it as layout.
func unprintable(r rune) bool {
	return r < ' ' || r >= 0x7F && (r <= 0x9F || r == 0x2028 || r == 0x2029 || r == 0xFEFF || r == 0xFFFE || r == 0xFFFF)
}

// backslashed writes the escapes that YAML, JSON, TOML and properties files share.
func backslashed(w *writer, r rune) {
	switch {
	case r == '\n':
		w.text(`\n`)
	case r == '\r':
		w.text(`\r`)
	case r == '\t':
		w.text(`\t`)
	case ' ' <= r && r < unicode.MaxASCII:
		w.bytes([]byte{'\\', byte(r)})
	default:
		for _, unit := range utf16.AppendRune(make([]uint16, 0, 2), r) {
			w.hex(`\u`, rune(unit), 4)
		}
	}
}
