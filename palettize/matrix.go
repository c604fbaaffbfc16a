package palettize

import (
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
