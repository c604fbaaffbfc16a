package palettize

import (
	"fmt"
	"io/fs"
	"math"

	"github.com/anesplit/anesplit/internal/kernel"
)

// A Matrix is a view of weights in row-major order. It copies and changes nothing.
type Matrix struct {
	rows, cols int
	values     []float32                                   // either the weights themselves,
	read       func(first, count int, dst []float32) error // or a way to get them
	err        error
}

// Float32 views values as rows of cols weights.
func Float32(values []float32, cols int) Matrix {
	m := shaped(len(values), cols)
	m.values = values
	return m
}

// Float16 views IEEE half-precision bit patterns as rows of cols weights.
func Float16(values []uint16, cols int) Matrix { return widened(values, cols, kernel.HalfToFloat) }

// BFloat16 views bfloat16 bit patterns as rows of cols weights.
func BFloat16(values []uint16, cols int) Matrix { return widened(values, cols, kernel.BFloatToFloat) }

// Lazy views a matrix that need not fit in memory: read fills dst with count rows
// from row first on. It is asked for about 2 MB at a time, at least one row, and
// several times for the rows of a group that is larger than that.
func Lazy(rows, cols int, read func(first, count int, dst []float32) error) Matrix {
	return Matrix{rows: rows, cols: cols, read: read}
}

func widened(values []uint16, cols int, widen func(dst []float32, src []uint16)) Matrix {
	m := shaped(len(values), cols)
	m.read = func(first, count int, dst []float32) error {
		widen(dst, values[first*cols:][:count*cols])
		return nil
	}
	return m
}

func shaped(count, cols int) Matrix {
	if cols < 1 || count%cols != 0 {
		return Matrix{err: invalid("%d weights do not make rows of %d", count, cols)}
	}
	return Matrix{rows: count / cols, cols: cols}
}

// tileSize bounds the weights that are widened at once.
const tileSize = 1 << 19

// A group reads the rows that share a table, a tile of whole rows at a time.
type group struct {
	Matrix
	first, count int
	buffer       []float32
	buffered     int // the first row in buffer, or -1
}

func (g *group) reset(m Matrix, first, count int) {
	g.Matrix, g.first, g.count, g.buffered = m, first, count, -1
}

// each visits the tiles in order, with the number of each one's first row.
func (g *group) each(visit func(row int, tile []float32) error) error {
	step := max(1, tileSize/g.cols)
	for row, end := g.first, g.first+g.count; row < end; row += step {
		tile, err := g.tile(row, min(step, end-row))
		if err != nil {
			return err
		}
		if err := visit(row, tile); err != nil {
			return err
		}
	}
	return nil
}

func (g *group) tile(row, count int) ([]float32, error) {
	if g.read == nil {
		return g.values[row*g.cols:][:count*g.cols], nil
	}
	if g.buffered != row {
		g.buffer, g.buffered = resize(g.buffer, count*g.cols), row
		return g.buffer, g.read(row, count, g.buffer)
	}
	return g.buffer, nil
}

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

// NormalizeRow divides a row by its Euclidean length, as nearly as a normal fp16
// number gives it, and returns that divisor. Rows of one size share a table better,
// and their products with a vector never exceed its length. The caller multiplies
// the products by the divisors.
func NormalizeRow(row []float32) (scale uint16) {
	const leastNormal = 0x1p-14
	var squares [4]float64 // four sums run faster than one, and their order is fixed
	for i, v := range row {
		squares[i%4] += float64(float64(v) * float64(v))
	}
	length := math.Sqrt(squares[0] + squares[1] + squares[2] + squares[3])
	scale = kernel.Half(float32(min(max(length, leastNormal), kernel.MaxHalf)))
	kernel.Scale(row, row, 1/kernel.Float(scale))
	return scale
}
