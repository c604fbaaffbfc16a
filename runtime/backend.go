package runtime

import (
	"context"
	"fmt"
	"io"
	"slices"
)

// A Backend executes the chunks of a bundle. Core ML is one; package cpu is another.
// A Model calls its backend from one goroutine at a time.
type Backend interface {
	// Name is "coreml", "cpu" or the like.
	Name() string
	// Load makes one chunk ready to run.
	Load(ctx context.Context, file ChunkFile) (Chunk, error)
	// NewBuffer returns zeroed storage for the feature's type and shape. It may be passed
	// to any chunk of this backend, under any name.
	NewBuffer(f Feature) (Buffer, error)
	// UpdatesInPlace reports whether Predict takes one buffer as both the input and the output
	// of a K/V cache. If not, each cache gets two buffers, which trade places after every step.
	UpdatesInPlace() bool
}

// A ChunkFile says where a chunk is. At least one of Package and Compiled is set.
type ChunkFile struct {
	Name     string // such as "chunk1" or "prefill_chunk1"
	Package  string // path of the .mlpackage; empty if the bundle has none
	Compiled string // path of the .mlmodelc; empty if the bundle has none
}

// A Chunk is a loaded Core ML model: a run of layers.
type Chunk interface {
	// Inputs and Outputs give the chunk's interface, in the order that Predict uses.
	Inputs() []Feature
	Outputs() []Feature
	// Predict runs the chunk and fills the outputs. An output that nobody wants is nil.
	// Inputs stay unchanged, except for a cache that is updated in place.
	//
	// tokens is the number of leading rows that hold real tokens: 1 when decoding. A backend
	// may skip the padding rows of a prefill chunk, and leave any finite values in their outputs.
	// After an error, the outputs and in-place caches hold nothing of use.
	Predict(ctx context.Context, inputs, outputs []Buffer, tokens int) error
	io.Closer
}

// A Buffer is a tensor in a backend's own memory. ReadAt and WriteAt address it as packed
// little-endian elements in row-major order, whatever strides the backend really uses.
type Buffer interface {
	io.ReaderAt
	io.WriterAt
	io.Closer
}

// A Feature is a named input or output of a chunk.
type Feature struct {
	Name  string
	Type  DataType
	Shape []int
}

// Len returns the number of elements.
func (f Feature) Len() int {
	n := 1
	for _, d := range f.Shape {
		n *= d
	}
	return n
}

// Size returns the number of bytes that the packed elements take.
func (f Feature) Size() int { return f.Len() * f.Type.Size() }

// String returns text such as "hidden_states fp16[1 1 1536]".
func (f Feature) String() string { return fmt.Sprintf("%s %s%v", f.Name, f.Type, f.Shape) }

func (f Feature) sameTensor(g Feature) bool {
	return f.Type == g.Type && slices.Equal(f.Shape, g.Shape)
}

// DataType is the type of a tensor's elements.
type DataType string

// The element types that can cross a chunk's boundary.
const (
	Float16 DataType = "fp16"
	Float32 DataType = "fp32"
	Int32   DataType = "int32"
)

// Size returns the bytes in one element.
func (t DataType) Size() int {
	if t == Float16 {
		return 2
	}
	return 4
}
