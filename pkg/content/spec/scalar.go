package spec

import (
	"errors"
	"math"
	"slices"
	"strconv"
	"strings"
)

// enum returns one of the choices, or "".
func (v value) enum(choices ...string) string {
	text, ok := v.text()
	if ok && !slices.Contains(choices, text) {
		v.refuseUnknown("value", text, choices)
		return ""
	}
	return text
}

// boolean returns the value, or the default if it is absent.
func (v value) boolean(otherwise bool) bool {
	text, ok := v.text()
	switch {
	case !ok:
	case strings.EqualFold(text, "true"):
		return true
	case strings.EqualFold(text, "false"):
		return false
	default:
		v.refuseUnknown("value", text, []string{"true", "false"})
	}
	return otherwise
}

// mode reads permission bits as Kubernetes does: octal after "0" or "0o", else decimal.
func (v value) mode() *uint32 {
	text, ok := v.text()
	if !ok {
		return nil
	}
	digits, base := text, 10
	if strings.HasPrefix(text, "0") {
		digits, base = strings.TrimPrefix(text, "0o"), 8
	}
	mode, err := strconv.ParseUint(digits, base, 32)
	_, notOctal := strconv.ParseUint(text, 8, 9)
	switch {
	case errors.Is(err, strconv.ErrSyntax):
		v.refuse("%.20q is not a mode; write octal digits after a zero, such as 0440", text)
	case base == 10 && slices.Contains([]uint64{400, 440, 444, 500}, mode):
		v.refuse("mode %s is decimal, which is %#o in octal; write 0%[1]s if you meant octal, or else %#[2]o", text, mode)
	case mode > 0o777 && notOctal == nil:
		v.refuse("mode %s is decimal, which is %#o in octal and above 0777; write 0%[1]s", text, mode)
	case mode > 0o777:
		v.refuse("mode %.20s is above 0777; use permission bits only", text)
	default:
		return new(uint32(mode))
	}
	return nil
}

// id reads a user or group. A leading zero is refused, since YAML would read octal.
func (v value) id() *int {
	text, ok := v.text()
	if !ok {
		return nil
	}
	id, err := strconv.ParseUint(text, 10, 31)
	if err != nil || strconv.FormatUint(id, 10) != text {
		v.refuse("%.20q is not a numeric ID; write a number from 0 to %d, without leading zeros", text, math.MaxInt32)
		return nil
	}
	return new(int(id))
}

func (m mapping) perm() Perm {
	return Perm{Mode: m.get("mode").mode(), User: m.get("user").id(), Group: m.get("group").id()}
}

func (m mapping) check() Check {
	return Check(m.get("check").enum(string(CheckJSON), string(CheckYAML), string(CheckPEM)))
}

// path reads a path, and puts it below a directory if that is not empty.
func (v value) path(directory string) string {
	text, ok := v.text()
	if !ok {
		return ""
	}
	clean, err := CleanPath(text)
	if err == nil && directory != "" {
		clean, err = CleanPath(directory + "/" + clean)
	}
	if err != nil {
		v.faults.Add(v.at, err)
	}
	return clean
}
