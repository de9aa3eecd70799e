package spec

import (
	"errors"
	"fmt"
	"iter"
	"slices"
	"strings"

	"github.com/agnivade/levenshtein"

	"github.com/keymount/keymount/pkg/fault"
)

// Place is a position in a volume's attributes. The zero Place is the volume as a whole.
type Place struct {
	Attribute string
	// Field is the way to a field inside the attribute, such as "[2].secret.name".
	Field string
	// Line counts from 1 inside the attribute. It is 0 for the attribute as a whole.
	Line int
}

func (p Place) String() string {
	if p.Line == 0 {
		return p.Attribute + p.Field
	}
	return fmt.Sprintf("%s%s (line %d)", p.Attribute, p.Field, p.Line)
}

// Error is one fault of a volume, found while parsing or rendering it.
type Error struct {
	Place
	// Err carries a fault.Reason.
	Err error
}

func (e *Error) Error() string {
	if e.Attribute == "" {
		return e.Err.Error()
	}
	return fmt.Sprintf("%s: %s", e.Place, e.Err)
}

func (e *Error) Unwrap() error { return e.Err }

// Split returns the faults that are joined in err. One without a place has the zero Place.
func Split(err error) []*Error {
	switch e := err.(type) { //nolint:errorlint // Only the outermost layer may be dropped.
	case nil:
		return nil
	case *Error:
		return []*Error{e}
	case interface{ Unwrap() []error }:
		var all []*Error
		for _, inner := range e.Unwrap() {
			all = append(all, Split(inner)...)
		}
		return all
	}
	return []*Error{{Err: err}}
}

const maxFaults = 20

// Faults collects the faults of a volume. The zero value is ready to use.
type Faults struct {
	kept    []error
	dropped int
}

// Add records a fault. Past a cap only the first of each reason is kept, since
// the reasons decide what happens to a running volume.
func (f *Faults) Add(at Place, err error) {
	if f.full() && slices.ContainsFunc(f.kept, func(kept error) bool { return fault.Has(kept, fault.ReasonOf(err)) }) {
		f.dropped++
		return
	}
	f.kept = append(f.kept, &Error{at, err})
}

// Addf is Add with fault.Errorf.
func (f *Faults) Addf(at Place, reason fault.Reason, format string, args ...any) {
	f.Add(at, fault.Errorf(reason, format, args...))
}

// Len returns the number of faults so far.
func (f *Faults) Len() int { return len(f.kept) + f.dropped }

func (f *Faults) full() bool { return len(f.kept) >= maxFaults }

// Err joins the faults. It is nil if there are none.
func (f *Faults) Err() error {
	if f.dropped == 0 {
		return errors.Join(f.kept...)
	}
	more := fault.Errorf(fault.ReasonOf(f.kept[0]), "and %d more faults", f.dropped)
	return errors.Join(append(slices.Clip(f.kept), more)...)
}

// Suggest returns ` (did you mean "x"?)` for the candidate nearest to word, or "" if none is near.
func Suggest(word string, candidates iter.Seq[string]) string {
	const longest = 64 // Comparing two words takes quadratic time.
	if len(word) > longest {
		return ""
	}
	word = strings.ToLower(word)
	best, least := "", min(3, 1+len(word)/4)
	for candidate := range candidates {
		if len(candidate) > len(word)+least || len(candidate) < len(word)-least {
			continue
		}
		distance := levenshtein.ComputeDistance(word, strings.ToLower(candidate))
		if distance < least || distance == least && (best == "" || candidate < best) {
			best, least = candidate, distance
		}
	}
	if best == "" {
		return ""
	}
	return fmt.Sprintf(" (did you mean %q?)", best)
}
