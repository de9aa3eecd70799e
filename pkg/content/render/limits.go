package render

import (
	"github.com/keymount/keymount/pkg/content/spec"
	"github.com/keymount/keymount/pkg/fault"
)

// The limits on the work of composing one volume's files, which their size alone does not bound.
const (
	maxTemplateBytes = spec.MaxBytes
	maxWorkBytes     = 4 * spec.MaxBytes
	maxLookups       = 200_000
)

// stop ends all costly work. Absent objects and keys are still looked for,
// since they decide whether a running volume is cleared.
func (r *renderer) stop(at spec.Place, err error) {
	if !r.stopped {
		r.stopped = true
		r.faults.Add(at, err)
	}
}

// count adds n to a total, and reports whether work may go on.
func (r *renderer) count(at spec.Place, total *int, n, limit int, what string) bool {
	if *total += n; *total > limit && !r.stopped {
		if limit%(1<<20) == 0 {
			r.stop(at, fault.Errorf(fault.Limit, "the volume is over the limit of %d MiB of %s", limit>>20, what))
		} else {
			r.stop(at, fault.Errorf(fault.Limit, "the volume is over the limit of %d %s", limit, what))
		}
	}
	return !r.stopped
}

func (r *renderer) countFiles(at spec.Place, n int) bool {
	return r.count(at, &r.files, n, spec.MaxFiles, "files; select fewer keys with items, or split it")
}

func (r *renderer) countBytes(at spec.Place, n int) bool {
	return r.count(at, &r.bytes, n, spec.MaxBytes, "content; select fewer keys with items, or split it")
}

func (r *renderer) countTemplate(at spec.Place, n int) bool {
	return r.count(at, &r.templateBytes, n, maxTemplateBytes, "text read by templateFrom; split it")
}

func (r *renderer) countWork(at spec.Place, n int) bool {
	return r.count(at, &r.workBytes, n, maxWorkBytes, "data read and written for composed files; use fewer filters, or split it")
}

func (r *renderer) countLookups(at spec.Place, n int) bool {
	return r.count(at, &r.lookups, n, maxLookups, "look-ups in envFrom; name the variables in env, or split it")
}

// reserve asks the caller for memory, and reports whether work may go on.
func (r *renderer) reserve(at spec.Place, n int) bool {
	if r.in.Reserve != nil && !r.stopped && n > 0 {
		if err := r.in.Reserve(n); err != nil {
			r.stop(at, err)
		}
	}
	return !r.stopped
}

// reserveParse is reserve for parsing a text. Texts are parsed and dropped one at a time, so the largest decides.
func (r *renderer) reserveParse(at spec.Place, n int) bool {
	more := max(min(n, maxParseBytes)-r.parseBytes, 0)
	r.parseBytes += more
	return r.reserve(at, more)
}
