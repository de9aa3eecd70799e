package template

import (
	"errors"
	"fmt"

	"github.com/keymount/keymount/pkg/fault"
)

// maxFaults bounds the errors of one run, as each counts lines from the start of the text.
const maxFaults = 10

// Vars looks up a variable. The value is not modified or retained.
type Vars func(name string) (value []byte, ok bool)

// UndefinedError is a placeholder that has neither a value nor a default.
type UndefinedError struct {
	// Name may come from a confidential template. Only the message is safe to show.
	Name string
	err  error
}

func (e *UndefinedError) Error() string { return e.err.Error() }

func (e *UndefinedError) Unwrap() error { return e.err }

// run is the state of one call of Execute.
type run struct {
	*source
	meter
	vars   Vars
	values map[*expression][]byte
	// indexed has the members of each JSON object and array that a field filter has entered.
	indexed map[identity]map[string][]byte
}

// Execute fills in the template. grow may be nil. The error joins the faults of
// the first few placeholders that cannot be filled.
func (t *Template) Execute(vars Vars, grow Grow) ([]byte, error) {
	r := &run{
		source: &t.source, meter: meter{grow: grow}, vars: vars,
		values: make(map[*expression][]byte, len(t.uses)), indexed: map[identity]map[string][]byte{},
	}
	writeUse := make([]func(*writer), len(t.uses))
	var faults []error
	failed := map[*expression]bool{}
	for i, p := range t.uses {
		var err error
		if !failed[p.expression] {
			writeUse[i], err = r.fill(p)
		}
		if err == nil {
			continue
		}
		failed[p.expression] = true
		if faults = append(faults, err); len(faults) == maxFaults || !fault.Has(err, fault.Invalid) {
			break
		}
	}
	if len(faults) > 0 {
		return nil, errors.Join(faults...)
	}
	for _, set := range t.keySets {
		if err := r.checkKeys(set); err != nil {
			return nil, err
		}
	}
	return r.output(func(w *writer) {
		for _, p := range t.parts {
			w.text(p.text)
			writeUse[p.use](w)
		}
		w.text(t.trailer)
	})
}

// fill returns what writes a placeholder's value into its slot.
func (r *run) fill(p *placeholder) (write func(*writer), err error) {
	data, known := r.values[p.expression]
	if !known {
		if data, err = r.evaluate(p); err != nil {
			return nil, err
		}
		r.values[p.expression] = data
	}
	if err := r.spend(len(data)); err != nil {
		return nil, err
	}
	if write, err = p.slot.fill(data); err != nil {
		return nil, r.refuse(p, err.Error())
	}
	return write, nil
}

// evaluate computes what a placeholder stands for.
func (r *run) evaluate(p *placeholder) ([]byte, error) {
	data, ok := r.vars(p.name)
	switch {
	case len(data) == 0 && p.hasDefault:
		data = []byte(p.fallback)
	case !ok:
		return nil, &UndefinedError{p.name, r.refuse(p, "is not defined; add it to env or envFrom, or give it a default with :-")}
	}
	for _, f := range p.filters {
		var err error
		if data, err = r.apply(f, data); r.refused != nil {
			return nil, r.refused
		} else if err != nil {
			return nil, r.invalid(p.offset, "a filter cannot take its value", fmt.Sprintf("%s: variable %.256q %v", f.name, p.name, err))
		}
	}
	return data, nil
}

func (r *run) apply(f filter, data []byte) ([]byte, error) {
	if f.path != nil {
		return r.field(data, f.path)
	}
	if err := r.spend(len(data)); err != nil {
		return nil, err
	}
	write, err := f.convert(data)
	if err != nil {
		return nil, err
	}
	return r.scratch(write)
}
