package observe

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"strconv"
	"strings"
	"time"
)

// Value is the nth of a series of contents. Their lengths vary over several
// pages, and no part or mixture of them is itself a Value.
func Value(n int) string {
	return strings.Repeat(strconv.Itoa(n)+" ", 1+n*613%3000) + "end"
}

// Reading is what a looping reader saw.
type Reading struct {
	Reads, Versions int
	// Pairs counts the times that both files were read through one handle.
	Pairs int
	// Faults has the first few reads that failed, were torn or went backwards.
	Faults []string
	// Last is the latest version read.
	Last int
}

const maxFaults = 10

// note counts one read, and returns what is wrong with it.
func (r *Reading) note(data []byte, err error) error {
	r.Reads++
	n, err := version(data, err)
	switch {
	case err != nil:
	case n < r.Last:
		err = fmt.Errorf("version %d after %d", n, r.Last)
	case n > r.Last || r.Versions == 0:
		r.Last = n
		r.Versions++
	}
	return err
}

// Loop reads a file that holds Values until stop is closed. Given a generation
// link, it also checks that "a" and "b" are equal through one handle on it.
func Loop(stop <-chan struct{}, file, generation string) Reading {
	var reading Reading
	for ; len(reading.Faults) < maxFaults; time.Sleep(100 * time.Microsecond) {
		select {
		case <-stop:
			return reading
		default:
		}
		err := reading.note(os.ReadFile(file))
		if err == nil && generation != "" {
			err = reading.pair(generation)
		}
		if err != nil {
			reading.Faults = append(reading.Faults, err.Error())
		}
	}
	return reading
}

func (r *Reading) pair(generation string) error {
	root, err := os.OpenRoot(generation)
	if err != nil {
		return err
	}
	defer root.Close()
	a, errA := version(root.ReadFile("a"))
	b, errB := version(root.ReadFile("b"))
	switch err := errors.Join(errA, errB); {
	case errors.Is(err, fs.ErrNotExist) && replaced(root, generation):
		// As with kubelet, a generation is deleted once the next is in place.
		return nil
	case err != nil:
		return err
	case a != b:
		return fmt.Errorf("one generation holds versions %d and %d", a, b)
	}
	r.Pairs++
	return nil
}

func replaced(root *os.Root, generation string) bool {
	held, errHeld := root.Stat(".")
	current, errCurrent := os.Stat(generation)
	return errHeld != nil || errCurrent != nil || !os.SameFile(held, current)
}

func version(data []byte, err error) (int, error) {
	if err != nil {
		return 0, err
	}
	first, _, _ := bytes.Cut(data, []byte(" "))
	n, err := strconv.Atoi(string(first))
	if err != nil || string(data) != Value(n) {
		return 0, fmt.Errorf("torn read of %d bytes, starting %.20q", len(data), data)
	}
	return n, nil
}
