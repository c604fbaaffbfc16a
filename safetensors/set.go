// Package safetensors reads model weights from one safetensors file or from
// shards, a range of rows at a time.
//
// Opening reads headers only. Rows are copied from the file into the caller's
// buffer and nothing is mapped, so resident memory is the caller's buffers
// however large the checkpoint, data need not be aligned, and a file that
// shrinks is an error instead of a fault.
//
// An error caused by what the files hold, or by their absence, matches
// [io/fs.ErrInvalid] and says what to do about it.
package safetensors

import (
	"cmp"
	"errors"
	"maps"
	"os"
	"slices"

	"github.com/anesplit/anesplit/internal/badinput"
	"github.com/anesplit/anesplit/internal/textfile"
)

// Set is the tensors of one or more open files.
type Set struct {
	// Warnings tells of files that [Open] passed over and a user might have meant.
	Warnings []string

	files   []*os.File
	tensors map[string]*Tensor
}

// Open opens the weights of a checkpoint in Hugging Face's layout. Given a
// folder, it takes the first of these that is there: the shards named by
// model.safetensors.index.json, model.safetensors, one series of shards named
// like model-00001-of-00003.safetensors, every other .safetensors file. Given a
// file, it takes that file, with its fellows if it is a shard.
func Open(path string) (*Set, error) {
	paths, warnings, err := locate(path)
	if err != nil {
		return nil, err
	}
	s, err := OpenFiles(paths...)
	if err != nil {
		return nil, err
	}
	s.Warnings = warnings
	return s, nil
}

// OpenFiles opens exactly the given files, which must not repeat a tensor's name.
func OpenFiles(paths ...string) (*Set, error) {
	s := &Set{tensors: map[string]*Tensor{}}
	for _, path := range paths {
		if err := s.add(path); err != nil {
			return nil, errors.Join(err, s.Close())
		}
	}
	return s, nil
}

// maxTensors bounds the memory that many large headers could take together.
const maxTensors = 1 << 18

func (s *Set) add(path string) error {
	f, size, err := textfile.Open(path)
	if err != nil {
		return err
	}
	s.files = append(s.files, f)
	tensors, err := readHeader(f, path, size)
	if err != nil {
		return err
	}
	if len(s.tensors)+len(tensors) > maxTensors {
		return badinput.Errorf("%s brings the number of tensors above the limit of %d", path, maxTensors)
	}
	for _, t := range tensors {
		if other := s.tensors[t.Name]; other != nil {
			return badinput.Errorf("tensor %s is duplicated: it is in both %s and %s; remove the stale file, or save the checkpoint again into an empty folder", t.Name, other.Path, path)
		}
		t.file = f
		s.tensors[t.Name] = t
	}
	return nil
}

// Tensor returns the tensor with the given name, or nil.
func (s *Set) Tensor(name string) *Tensor { return s.tensors[name] }

// Tensors returns every tensor, sorted by name.
func (s *Set) Tensors() []*Tensor {
	return slices.SortedFunc(maps.Values(s.tensors), func(a, b *Tensor) int { return cmp.Compare(a.Name, b.Name) })
}

// Close closes the files. Reading a tensor afterwards is an error.
func (s *Set) Close() error {
	var err error
	for _, f := range s.files {
		err = errors.Join(err, f.Close())
	}
	s.files = nil
	return err
}
