// Package badinput marks the errors that the caller can cure by giving other
// arguments or files. The command exits 2 on them, and 1 on any other.
package badinput

import (
	"errors"
	"fmt"
	"io/fs"
)

type marked struct{ error }

func (m marked) Unwrap() error { return m.error }

// Is lets programs outside this module test for bad input with fs.ErrInvalid.
func (marked) Is(target error) bool { return target == fs.ErrInvalid }

// Errorf is fmt.Errorf for bad usage or input.
func Errorf(format string, args ...any) error {
	return marked{fmt.Errorf(format, args...)}
}

// Wrap marks err as bad input and keeps its text. Nil stays nil.
func Wrap(err error) error {
	if err == nil {
		return nil
	}
	return marked{err}
}

// Is reports whether err, or an error that it wraps, is marked.
func Is(err error) bool { return errors.Is(err, fs.ErrInvalid) }
