package template

import (
	"fmt"

	"github.com/keymount/keymount/pkg/fault"
)

const (
	// maxWork bounds the bytes read and written for one file. A limit on memory
	// alone would let filters read large values for ever and give nothing.
	maxWork = 64 << 20
	// scratchStep is the least that is asked of Grow for intermediate results.
	scratchStep = 4 << 10
)

// Grow is told how many further bytes are about to be allocated, for the output
// or for intermediate results. Its error ends the work and is returned wrapped.
type Grow func(n int) error

// meter bounds the work and the memory that go into one file.
type meter struct {
	grow   Grow
	work   int
	credit int // bytes that grow has approved and nothing uses yet
	// refused is set once a limit is reached, which is no fault of any one value.
	refused error
}

func (m *meter) spend(n int) error {
	if m.work += n; m.work > maxWork {
		m.refused = fault.Errorf(fault.Limit, "composing the file would read and write more than the limit of %d MiB; use smaller values or fewer filters", maxWork>>20)
	}
	return m.refused
}

// reserve has n bytes approved before they are allocated. It asks for at least step.
func (m *meter) reserve(n, step int) error {
	if err := m.spend(n); err != nil {
		return err
	}
	if m.credit -= n; m.credit < 0 && m.grow != nil {
		n = max(-m.credit, step)
		if err := m.grow(n); err != nil {
			m.refused = fmt.Errorf("composing the file: %w", err)
		}
		m.credit += n
	}
	return m.refused
}

// output returns what write writes.
func (m *meter) output(write func(*writer)) ([]byte, error) { return m.build(write, 0) }

// scratch is output for intermediate results, which can be many and small.
func (m *meter) scratch(write func(*writer)) ([]byte, error) { return m.build(write, scratchStep) }

func (m *meter) build(write func(*writer), step int) ([]byte, error) {
	var w writer
	write(&w)
	if err := m.reserve(w.size, step); err != nil {
		return nil, err
	}
	w = writer{buf: make([]byte, 0, w.size)}
	write(&w)
	return w.buf, nil
}
