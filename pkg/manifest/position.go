package manifest

import "fmt"

// Position is a line of a file, counted from 1.
type Position struct {
	File string
	Line int
}

// String gives file:line, which editors and CI systems turn into a link.
func (p Position) String() string { return fmt.Sprintf("%s:%d", p.File, p.Line) }

// Errorf is fmt.Errorf for a fault at p.
func (p Position) Errorf(format string, args ...any) error {
	return fmt.Errorf("%s: %w", p, fmt.Errorf(format, args...))
}
