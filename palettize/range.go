package palettize

import (
	"fmt"
	"io/fs"
	"math"

	"github.com/anesplit/anesplit/internal/kernel"
)

// A RangeError reports a weight that is NaN, infinite or beyond the range of fp16.
// It matches [fs.ErrInvalid].
type RangeError struct {
	Row, Col int
	Value    float32
}

func (e *RangeError) Error() string {
	if v := float64(e.Value); math.IsNaN(v) || math.IsInf(v, 0) {
		return fmt.Sprintf("row %d, column %d is %v", e.Row, e.Col, e.Value)
	}
	return fmt.Sprintf("row %d, column %d is %v, beyond the largest fp16 value, 65504", e.Row, e.Col, e.Value)
}

// Unwrap returns [fs.ErrInvalid].
func (e *RangeError) Unwrap() error { return fs.ErrInvalid }

const (
	signBit = 1 << 31
	// overflowBits is the float32 pattern of 65520, the least magnitude that rounds
	// to infinity in fp16. Infinity and NaN have larger patterns.
	overflowBits = 0x477ff000
)

// CheckRange returns a [*RangeError] for the first of values, taken as rows of cols
// weights, that fp16 cannot hold.
func CheckRange(values []float32, cols int) error {
	if peakBits(values) < overflowBits {
		return nil
	}
	return findOverflow(values, 0, max(cols, 1))
}

func findOverflow(values []float32, firstRow, cols int) error {
	for i, v := range values {
		if math.Float32bits(v)&^signBit >= overflowBits {
			return &RangeError{Row: firstRow + i/cols, Col: i % cols, Value: v}
		}
	}
	return nil
}

// peakBits returns the pattern of the largest magnitude. A NaN beats all numbers.
func peakBits(values []float32) uint32 { return math.Float32bits(kernel.MaxAbs(values)) &^ signBit }
