package template

import (
	"crypto/rand"
	"fmt"
	"slices"
	"strconv"
	"strings"
)

// standInDigits is enough to number maxPlaceholders.
const standInDigits = 5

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

	// found holds each scalar at the index of its first placeholder.
	found   []located
	keySets []keySet
}

type span struct{ start, end int }

type located struct {
	*scalar
	span
}

func newSkeleton(src source, literals []string, holes []*placeholder) *skeleton {
	return &skeleton{
		source: src, literals: literals, holes: holes,
		mark:  "z" + rand.Text()[:11],
		found: make([]located, len(holes)),
	}
}

// build sets body. dress gives the text to put around the i-th stand-in.
func (k *skeleton) build(dress func(i int) (before, after string)) {
	var b strings.Builder
	b.Grow(len(k.text) + len(k.holes)*(len(k.mark)+standInDigits))
	k.spans = make([]span, len(k.holes))
	for i := range k.holes {
		b.WriteString(k.literals[i])
		start := b.Len()
		before, after := dress(i)
		fmt.Fprintf(&b, "%s%s%0*d%s", before, k.mark, standInDigits, i, after)
		k.spans[i] = span{start, b.Len()}
	}
	b.WriteString(k.literals[len(k.holes)])
	k.body = b.String()
}

// split returns the text around the stand-ins in s, and the index of the first.
// Those in one scalar or comment are always consecutive.
func (k *skeleton) split(s string) (around []string, first int) {
	around = strings.Split(s, k.mark)
	for i := len(around) - 1; i > 0; i-- {
		first, _ = strconv.Atoi(around[i][:standInDigits]) // build wrote these digits.
		around[i] = around[i][standInDigits:]
	}
	return around, first
}

// restore gives s with its placeholders as the template spells them.
func (k *skeleton) restore(s string) string {
	if !strings.Contains(s, k.mark) {
		return s
	}
	around, first := k.split(s)
	for i := range around[1:] {
		around[i] += k.holes[first+i].spelling
	}
	return strings.Join(around, "")
}

// scalarFor starts the scalar that a parser read as meaning, which holds a
// stand-in. It also returns the index of that scalar's first placeholder.
func (k *skeleton) scalarFor(meaning string, isKey bool) (*scalar, int, error) {
	around, first := k.split(meaning)
	s := &scalar{holes: k.holes[first : first+len(around)-1], meant: make([][]byte, len(around))}
	for i, text := range around {
		s.meant[i] = []byte(text)
	}
	for _, p := range s.holes {
		if p.problem != "" {
			return nil, 0, k.invalid(p.offset, p.problem, p.detail)
		}
		if p.kind == typed && isKey {
			return nil, 0, k.refuse(p, "is in a key, which is always a string; remove its last filter")
		}
	}
	return s, first, nil
}

// checkTyped refuses a number or boolean that is not a whole unquoted scalar.
func (k *skeleton) checkTyped(s *scalar, unquoted bool) error {
	i := slices.IndexFunc(s.holes, func(p *placeholder) bool { return p.kind == typed })
	if i >= 0 && (!unquoted || len(s.holes) > 1 || len(s.meant[0])+len(s.meant[1]) > 0) {
		return k.refuse(s.holes[i], "is inside a string, so it cannot have another type; remove the quotes and text around it, or its last filter")
	}
	return nil
}

// place records s, whose first placeholder has the given index, as a span of body.
func (k *skeleton) place(s *scalar, first int, at span) {
	from := at.start
	for _, hole := range k.spans[first : first+len(s.holes)] {
		s.spelt = append(s.spelt, k.restore(k.body[from:hole.start]))
		from = hole.end
	}
	s.spelt = append(s.spelt, k.body[from:at.end])
	k.found[first] = located{s, at}
}

// placeVerbatim records that the i-th placeholder's value goes in as it is.
func (k *skeleton) placeVerbatim(i int) {
	k.place(&scalar{holes: k.holes[i : i+1]}, i, k.spans[i])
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

// locateText treats the whole template as one scalar that needs no escaping.
func locateText(k *skeleton) error {
	k.found[0].scalar = &scalar{holes: k.holes, spelt: k.literals}
	return k.firstProblem()
}

// template joins the scalars that were found with the text between them.
// A placeholder in no scalar is in a comment, and stays as it is spelt.
func (k *skeleton) template() *Template {
	t := &Template{source: k.source, keySets: k.keySets}
	used := map[*expression]bool{}
	from := 0
	for _, s := range k.found {
		if s.scalar == nil {
			continue
		}
		t.parts = append(t.parts, part{k.restore(k.body[from:s.start]), s.scalar})
		from = s.end
		for _, p := range s.holes {
			if !used[p.expression] {
				used[p.expression] = true
				t.uses = append(t.uses, p)
			}
		}
	}
	t.trailer = k.restore(k.body[from:])
	return t
}
