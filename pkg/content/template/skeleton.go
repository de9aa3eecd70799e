package template

import (
	"crypto/rand"
	"slices"
	"strconv"
	"strings"
)

// Stand-ins are numbered with enough digits for maxPlaceholders.
const (
	standInZeros  = "00000"
	standInDigits = len(standInZeros)
)

// skeleton is a template with a unique word standing in for each placeholder.
// A real parser can read it, and so tell which scalar each placeholder is in.
type skeleton struct {
	source
	literals []string
	holes    []*placeholder
	// mark starts every stand-in. It is random, so that no template can spell it,
	// and its first letter completes no escape sequence.
	mark string

	// body is the text with stand-ins, and spans says where each one is.
	body  string
	spans []span

	// edits says what takes the place of each stand-in.
	edits   []edit
	keySets []keySet
}

type span struct{ start, end int }

// edit replaces a span of the body with a value and the text around it.
type edit struct {
	span
	before, after string
}

// scalar is a key or value that holds placeholders.
type scalar struct {
	holes []*placeholder
	// first is the index of holes[0] in the template.
	first int
	// meant is the text around the holes, as a parser reads it.
	meant []string
}

func newSkeleton(src source, literals []string, holes []*placeholder) *skeleton {
	return &skeleton{
		source: src, literals: literals, holes: holes,
		mark:  "z" + rand.Text()[:11],
		spans: make([]span, len(holes)),
		edits: make([]edit, len(holes)),
	}
}

// build sets body. If around is not nil, it gives the text to put around the i-th stand-in.
func (k *skeleton) build(around func(i int) (before, after string)) {
	var b strings.Builder
	b.Grow(len(k.text) + len(k.holes)*(len(k.mark)+standInDigits))
	for i := range k.holes {
		b.WriteString(k.literals[i])
		start, before, after := b.Len(), "", ""
		if around != nil {
			before, after = around(i)
		}
		number := strconv.Itoa(i)
		for _, text := range []string{before, k.mark, standInZeros[len(number):], number, after} {
			b.WriteString(text)
		}
		k.spans[i] = span{start, b.Len()}
	}
	b.WriteString(k.literals[len(k.holes)])
	k.body = b.String()
}

// buildWithFragments is build for a syntax in which "#" starts a comment. A raw
// value on a line of its own may be any number of entries, so its stand-in
// becomes a comment, which is as good as none.
func (k *skeleton) buildWithFragments() {
	isFragment := func(i int) bool { return k.holes[i].kind == raw && k.holes[i].problem == "" && k.aloneOnLine(i) }
	k.build(func(i int) (string, string) {
		if isFragment(i) {
			return "#", ""
		}
		return "", ""
	})
	for i := range k.holes {
		if isFragment(i) {
			k.place(i, verbatim)
		}
	}
}

func (k *skeleton) aloneOnLine(i int) bool {
	before, after := k.literals[i], k.literals[i+1]
	left, right := lastLine(before), firstLine(after)
	return (len(left) < len(before) || i == 0) && isBlank(left) &&
		(len(right) < len(after) || i == len(k.holes)-1) && isBlank(right)
}

// split takes apart text that holds stand-ins. Those in one scalar or comment
// are always consecutive.
func (k *skeleton) split(text string) scalar {
	s := scalar{meant: strings.Split(text, k.mark)}
	for i := len(s.meant) - 1; i > 0; i-- {
		s.first, _ = strconv.Atoi(s.meant[i][:standInDigits]) // build wrote these digits.
		s.meant[i] = s.meant[i][standInDigits:]
	}
	s.holes = k.holes[s.first : s.first+len(s.meant)-1]
	return s
}

// restore gives text with its placeholders as the template spells them.
func (k *skeleton) restore(text string) string {
	if !strings.Contains(text, k.mark) {
		return text
	}
	s := k.split(text)
	for i, p := range s.holes {
		s.meant[i] += p.spelling
	}
	return strings.Join(s.meant, "")
}

// scalarFor checks the placeholders of a scalar that a parser read as meaning.
// One that is bare, a value without quotes, may be a number or boolean.
func (k *skeleton) scalarFor(meaning string, isKey, bare bool) (scalar, error) {
	s := k.split(meaning)
	for _, p := range s.holes {
		switch {
		case p.problem != "":
			return s, k.invalid(p.offset, p.problem, p.detail)
		case p.kind == typed && isKey:
			return s, k.refuse(p, "is in a key, which is always a string; remove its last filter")
		case p.kind == typed && (!bare || !s.whole()):
			return s, k.refuse(p, "is inside a string, so it cannot have another type; remove the quotes and text around it, or its last filter")
		}
	}
	return s, nil
}

// whole reports whether the scalar is one placeholder and nothing else.
func (s scalar) whole() bool { return len(s.holes) == 1 && s.meant[0] == "" && s.meant[1] == "" }

func (s scalar) hasRaw() bool {
	return slices.ContainsFunc(s.holes, func(p *placeholder) bool { return p.kind == raw })
}

// place puts the i-th placeholder in a slot, right where it stands. A value whose
// filter has settled its spelling goes in as it is.
func (k *skeleton) place(i int, in slot) {
	if k.holes[i].kind != stringKind {
		in = verbatim
	}
	k.holes[i].slot, k.edits[i] = in, edit{span: k.spans[i]}
}

func (k *skeleton) placeAll(s scalar, in slot) {
	for i := range s.holes {
		k.place(s.first+i, in)
	}
}

// placeRaw places a scalar that the template's author takes charge of.
func (k *skeleton) placeRaw(s scalar) error {
	if i := slices.IndexFunc(s.holes, func(p *placeholder) bool { return p.kind != raw }); i >= 0 {
		return k.refuse(s.holes[i], "shares a scalar with an unescaped value, so it cannot be kept exact; escape both or neither")
	}
	k.placeAll(s, verbatim)
	return nil
}

// quote replaces a scalar, whatever its style, with a double-quoted string on
// one line. That can carry any text in any position.
func (k *skeleton) quote(s scalar, at edit) {
	k.placeAll(s, inQuotes)
	edits := k.edits[s.first : s.first+len(s.holes)]
	last := len(edits) - 1
	for i := range edits {
		edits[i].after = quoted(s.meant[i+1])
		if i < last {
			edits[i].end = edits[i+1].start
		}
	}
	edits[0].start, edits[0].before = at.start, at.before+`"`+quoted(s.meant[0])
	edits[last].end, edits[last].after = at.end, edits[last].after+`"`+at.after
}

func quoted(text string) string {
	if !strings.ContainsFunc(text, specialInQuotes) {
		return text
	}
	w := writer{buf: make([]byte, 0, len(text))}
	w.quotedContent([]byte(text))
	return string(w.buf)
}

// firstProblem reports the first malformed placeholder, if there is one.
func (k *skeleton) firstProblem() error {
	for _, p := range k.holes {
		if p.problem != "" {
			return k.invalid(p.offset, p.problem, p.detail)
		}
	}
	return nil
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

// template applies the edits.
func (k *skeleton) template() *Template {
	t := &Template{source: k.source, keySets: k.keySets, parts: make([]part, 0, len(k.holes))}
	index := map[use]int{}
	var last edit
	for i, p := range k.holes {
		if p.slot == inComment {
			continue
		}
		n, known := index[p.use]
		if !known {
			n, index[p.use] = len(t.uses), len(t.uses)
			t.uses = append(t.uses, p)
		}
		e := k.edits[i]
		t.parts = append(t.parts, part{last.after + k.restore(k.body[last.end:e.start]) + e.before, n})
		last = e
	}
	t.trailer = last.after + k.restore(k.body[last.end:])
	return t
}
