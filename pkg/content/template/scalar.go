package template

import "bytes"

// value is an evaluated expression, with what decides the styles that it fits.
type value struct {
	data        []byte
	needsEscape bool // it holds something unprintable besides tabs and newlines
	multiline   bool
}

type values map[*expression]value

func inspect(data []byte) value {
	return value{
		data:        data,
		needsEscape: bytes.ContainsFunc(data, func(r rune) bool { return unprintable(r) && r != '\t' && r != '\n' }),
		multiline:   bytes.IndexByte(data, '\n') >= 0,
	}
}

func (v value) startsSolid() bool { return len(v.data) > 0 && !isWhitespace(v.data[0]) }
func (v value) endsSolid() bool   { return len(v.data) > 0 && !isWhitespace(v.data[len(v.data)-1]) }

func isWhitespace(c byte) bool { return c == ' ' || c == '\t' || c == '\r' || c == '\n' }

// style is how a scalar is spelt in the template.
type style int

const (
	verbatim     style = iota // text, or a typed or raw value
	doubleQuoted              // on one line
	singleQuoted              // on one line
	literalBlock
	foldedBlock
	flowing // plain, or quoted over several lines: a value could change its type or its folding
)

// scalar is a stretch of a template that holds placeholders. It keeps its
// spelling if that can carry the values, and otherwise becomes a double-quoted
// string on one line, which can carry any text in any position.
type scalar struct {
	style style
	holes []*placeholder
	// spelt and meant are the text around the holes, as the template has it and
	// as a parser reads it.
	spelt []string
	meant [][]byte
	// before and after go around the quotes if the scalar is respelt.
	before, after string
	// lineBreak starts a new line of a literal block.
	lineBreak string
}

func (s *scalar) write(w *writer, vals values) {
	if !s.fits(vals) {
		w.text(s.before)
		w.text(`"`)
		s.writeMeaning(w, vals, (*writer).quotedContent)
		w.text(`"`)
		w.text(s.after)
		return
	}
	for i, p := range s.holes {
		w.text(s.spelt[i])
		switch data := vals[p.expression].data; {
		case s.style == doubleQuoted && p.kind != raw:
			w.quotedContent(data)
		case s.style == singleQuoted:
			w.replacing(data, '\'', "''")
		case s.style == literalBlock:
			w.replacing(data, '\n', s.lineBreak)
		default:
			w.bytes(data)
		}
	}
	w.text(s.spelt[len(s.holes)])
}

// writeMeaning passes the string that a parser must read to put, piece by piece.
func (s *scalar) writeMeaning(w *writer, vals values, put func(*writer, []byte)) {
	for i, p := range s.holes {
		put(w, s.meant[i])
		put(w, vals[p.expression].data)
	}
	put(w, s.meant[len(s.holes)])
}

// fits reports whether the scalar's own style can carry its values.
func (s *scalar) fits(vals values) bool {
	switch s.style {
	case verbatim, doubleQuoted:
		return true
	case flowing:
		return false
	case literalBlock:
		// A block's first line sets its indentation, and its last ones are chomped.
		last := len(s.holes) - 1
		if isBlank(s.meant[0]) && !vals[s.holes[0].expression].startsSolid() ||
			isBlank(s.meant[last+1]) && !vals[s.holes[last].expression].endsSolid() {
			return false
		}
	case singleQuoted, foldedBlock:
	}
	for _, p := range s.holes {
		v := vals[p.expression]
		if v.needsEscape || v.multiline && s.style != literalBlock || s.style == foldedBlock && (!v.startsSolid() || !v.endsSolid()) {
			return false
		}
	}
	return true
}

func isBlank(b []byte) bool { return len(bytes.TrimLeft(b, whitespace)) == 0 }
