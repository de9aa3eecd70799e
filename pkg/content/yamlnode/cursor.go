package yamlnode

import "unicode/utf8"

// EndsLine reports whether a line ends with r, given the rune after it. The rule
// is the YAML parser's, so that lines counted by it agree with those of nodes.
func EndsLine(r, next rune) bool {
	return r == '\n' || r == '\r' && next != '\n' || r == '\u0085' || r == '\u2028' || r == '\u2029'
}

// Cursor counts lines and columns as nodes do. It only moves forward, so that
// finding every node of a text costs one pass.
type Cursor struct {
	text                 string
	Offset, Line, Column int
}

// NewCursor returns a cursor at the start of text.
func NewCursor(text string) *Cursor { return &Cursor{text: text, Line: 1, Column: 1} }

// Step passes one character.
func (c *Cursor) Step() {
	r, size := utf8.DecodeRuneInString(c.text[c.Offset:])
	c.Offset += size
	c.Column++
	if next, _ := utf8.DecodeRuneInString(c.text[c.Offset:]); EndsLine(r, next) {
		c.Line, c.Column = c.Line+1, 1
	}
}

// Seek moves to a position, or to the end of the text, and returns its offset.
func (c *Cursor) Seek(line, column int) int {
	for c.Offset < len(c.text) && (c.Line < line || c.Line == line && c.Column < column) {
		c.Step()
	}
	return c.Offset
}
