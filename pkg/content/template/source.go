package template

import (
	"fmt"
	"strings"
	"unicode/utf8"

	"github.com/keymount/keymount/pkg/fault"
)

// source is a template's text. Errors are worded here, so that one place
// decides what they may show of it.
type source struct {
	text         string
	syntax       Syntax
	implied      bool
	confidential bool
}

// position names a byte offset as an editor would.
func (s *source) position(offset int) string {
	before := s.text[:offset]
	column := utf8.RuneCountInString(before[strings.LastIndexByte(before, '\n')+1:])
	return fmt.Sprintf("line %d, column %d", strings.Count(before, "\n")+1, column+1)
}

// invalid reports a problem at an offset. Whatever repeats the template's own
// words belongs in detail, which is left out if the template is confidential.
func (s *source) invalid(offset int, problem, detail string) error {
	return fault.Errorf(fault.Invalid, "%s: %s%s", s.position(offset), problem, s.reveal(detail))
}

func (s *source) reveal(detail string) string {
	if s.confidential || detail == "" {
		return ""
	}
	return ": " + detail
}

// refuse reports a problem that is worded with p's variable as its subject.
func (s *source) refuse(p *placeholder, predicate string) error {
	if s.confidential {
		return s.invalid(p.offset, "the variable "+predicate, "")
	}
	return s.invalid(p.offset, fmt.Sprintf("variable %.256q %s", p.name, predicate), "")
}

func tooMany(limit int, what string) error {
	return fault.Errorf(fault.Limit, "the template has more than the limit of %d %s; simplify it, or set syntax to text", limit, what)
}
