package manifest

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
)

// Position is a line of a file, counted from 1.
type Position struct {
	File string
	Line int
}

// String gives file:line, which editors and CI systems turn into a link.
func (p Position) String() string { return fmt.Sprintf("%s:%d", p.File, p.Line) }

// Errorf is fmt.Errorf for a fault at p.
func (p Position) Errorf(format string, args ...any) error {
	return &Error{p, fmt.Errorf(format, args...)}
}

// Error is a fault, or a remark, at a position.
type Error struct {
	Position
	Err error
}

func (e *Error) Error() string { return fmt.Sprintf("%s: %s", e.Position, e.Err) }

func (e *Error) Unwrap() error { return e.Err }

// Sorted takes joined errors apart and orders them by position. Those without one come first.
func Sorted(errs ...error) []error {
	var flat []error
	var add func(errs []error)
	add = func(errs []error) {
		for _, err := range errs {
			if joined, ok := err.(interface{ Unwrap() []error }); ok {
				add(joined.Unwrap())
			} else if err != nil {
				flat = append(flat, err)
			}
		}
	}
	add(errs)
	position := func(err error) Position {
		if e, ok := errors.AsType[*Error](err); ok {
			return e.Position
		}
		return Position{}
	}
	slices.SortStableFunc(flat, func(a, b error) int {
		p, q := position(a), position(b)
		return cmp.Or(cmp.Compare(p.File, q.File), cmp.Compare(p.Line, q.Line))
	})
	return flat
}
