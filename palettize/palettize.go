// Package palettize compresses weight matrices for Core ML. Each group of rows
// gets a table of fp16 values, found by one-dimensional k-means, and each weight
// becomes the packed index of its nearest entry.
//
// The squared error is within about 0.1% of the optimum, and a group with no more
// distinct values than its table has entries is only rounded to fp16. The result
// depends on the values alone: not on the type that holds them, nor on the CPU.
// All functions are safe for concurrent use and run on the calling goroutine.
package palettize

import (
	"fmt"
	"io/fs"
	"math"
	"slices"
	"sync"

	"github.com/anesplit/anesplit/internal/kernel"
)

// Options says how to palettize a matrix.
type Options struct {
	// Bits is the width of an index, from 1 to 8. Core ML takes 1, 2, 3, 4, 6 and 8.
	Bits int
	// GroupSize is the number of consecutive rows that share a table. It must
	// divide the number of rows. Zero means one table for the whole matrix.
	GroupSize int
	// Importance, if not nil, weighs the squared error of each column. Only ratios
	// matter, and anything under a millionth of the largest counts as that much.
	Importance []float32
}

// A Palette is a compressed matrix, laid out as Core ML stores it.
type Palette struct {
	Rows, Cols      int
	Bits, GroupSize int
	// Tables holds fp16 bit patterns, [Rows/GroupSize, 1<<Bits]. [Palette.Fit]
	// sorts each table, and fills entries that it does not need with the last one.
	Tables []uint16
	// Indices holds [Rows, Cols] indices as one stream; see [Pack].
	Indices []byte
}

// Compress palettizes m. A weight that fp16 cannot hold gives a [*RangeError].
func Compress(m Matrix, opts Options) (*Palette, error) {
	p := new(Palette)
	if err := p.Fit(m, opts); err != nil {
		return nil, err
	}
	return p, nil
}

// Fit is [Compress] into p. It reuses the memory of p's slices where they are large enough.
func (p *Palette) Fit(m Matrix, opts Options) error {
	w := workspaces.Get().(*workspace)
	defer w.release()
	groupSize, err := w.prepare(m, opts)
	if err != nil {
		return err
	}
	entries := 1 << opts.Bits
	*p = Palette{
		Rows: m.rows, Cols: m.cols, Bits: opts.Bits, GroupSize: groupSize,
		Tables:  resize(p.Tables, m.rows/groupSize*entries),
		Indices: resize(p.Indices, PackedSize(m.rows*m.cols, opts.Bits)),
	}
	out := bitStream{dst: p.Indices, bits: opts.Bits}
	for first := 0; first < m.rows; first += groupSize {
		table := p.Tables[first/groupSize*entries:][:entries]
		w.group.reset(m, first, groupSize)
		if err := w.fitTable(table); err != nil {
			return err
		}
		if err := w.assignGroup(&out, table); err != nil {
			return err
		}
	}
	out.flush()
	return nil
}

// Tables returns the tables that [Compress] would, for callers that choose the indices themselves.
func Tables(m Matrix, opts Options) ([]uint16, error) {
	w := workspaces.Get().(*workspace)
	defer w.release()
	groupSize, err := w.prepare(m, opts)
	if err != nil {
		return nil, err
	}
	entries := 1 << opts.Bits
	tables := make([]uint16, m.rows/groupSize*entries)
	for first := 0; first < m.rows; first += groupSize {
		w.group.reset(m, first, groupSize)
		if err := w.fitTable(tables[first/groupSize*entries:][:entries]); err != nil {
			return nil, err
		}
	}
	return tables, nil
}

// Decode writes the Rows*Cols weights that p stands for to dst.
func (p *Palette) Decode(dst []float32) {
	entries := 1 << p.Bits
	size := p.GroupSize * p.Cols
	var table [256]float32
	var indices [stripe]uint8
	for at, total := 0, p.Rows*p.Cols; at < total; at += stripe {
		part := indices[:min(stripe, total-at)]
		Unpack(part, p.Indices[at/8*p.Bits:], p.Bits)
		for i := at; len(part) > 0; {
			if i%size == 0 {
				kernel.HalfToFloat(table[:entries], p.Tables[i/size*entries:][:entries])
			}
			n := min(len(part), size-i%size)
			for j, index := range part[:n] {
				dst[i+j] = table[index]
			}
			i, part = i+n, part[n:]
		}
	}
}

// stripe is how many weights pass through the kernels at a time: few enough to
// stay in the first-level cache, and a multiple of 8, so that they pack to whole bytes.
const stripe = 2048

// A workspace holds the memory that fitting one group needs.
type workspace struct {
	bits       int
	importance []float64 // empty: all columns count alike
	group      group
	histogram  histogram
	points     points
	solver     solver
	nearest    nearest
}

var workspaces = sync.Pool{New: func() any { return new(workspace) }}

func (w *workspace) release() {
	w.group.reset(Matrix{}, 0, 0) // keep none of the caller's memory alive
	workspaces.Put(w)
}

// prepare checks the arguments and returns the group size to use.
func (w *workspace) prepare(m Matrix, opts Options) (groupSize int, err error) {
	switch {
	case m.err != nil:
		return 0, m.err
	case m.rows < 1 || m.cols < 1:
		return 0, invalid("the matrix is empty")
	case opts.Bits < 1 || opts.Bits > 8:
		return 0, invalid("%d bits, want 1 to 8", opts.Bits)
	case opts.GroupSize < 0 || opts.GroupSize > 0 && m.rows%opts.GroupSize != 0:
		return 0, invalid("group size %d does not divide %d rows", opts.GroupSize, m.rows)
	case opts.Importance != nil && len(opts.Importance) != m.cols:
		return 0, invalid("%d importance weights for %d columns", len(opts.Importance), m.cols)
	}
	w.bits = opts.Bits
	if groupSize = opts.GroupSize; groupSize == 0 {
		groupSize = m.rows
	}
	return groupSize, w.setImportance(opts.Importance)
}

func (w *workspace) setImportance(importance []float32) error {
	// The floor keeps every point's weight visible in a float64 prefix sum.
	const floor = 1e-6
	w.importance = w.importance[:0]
	var largest float64
	for col, v := range importance {
		if !(v >= 0 && v <= math.MaxFloat32) {
			return invalid("importance of column %d is %v, want a finite number that is not negative", col, v)
		}
		largest = max(largest, float64(v))
	}
	if largest == 0 {
		return nil
	}
	for _, v := range importance {
		w.importance = append(w.importance, max(float64(v)/largest, floor))
	}
	return nil
}

// fitTable fills table for the current group. The quick histogram serves unless
// its bins turn out too wide for the clusters; then every fp16 value gets its own.
func (w *workspace) fitTable(table []uint16) error {
	// The share of the error that may hide inside bins. A fraction of it is lost.
	const maxBlur = 0.003
	blur, err := w.histogram.quick(&w.points, &w.group, w.bits, w.importance)
	if err != nil {
		return err
	}
	if w.points.len() > len(table) {
		cuts := w.solver.solve(&w.points, len(table))
		if blur <= maxBlur*w.points.squaredError(cuts) {
			w.points.means(table, cuts)
			return nil
		}
	}
	if err := w.histogram.exact(&w.points, &w.group, w.importance); err != nil {
		return err
	}
	w.points.means(table, w.solver.solve(&w.points, len(table)))
	return nil
}

// assignGroup appends the index of each weight's nearest entry to out.
func (w *workspace) assignGroup(out *bitStream, table []uint16) error {
	w.nearest.reset(table)
	return w.group.each(func(_ int, tile []float32) error {
		for part := range slices.Chunk(tile, stripe) {
			w.nearest.find(out.next(len(part)), part)
		}
		return nil
	})
}

func resize[T any](s []T, n int) []T { return slices.Grow(s[:0], n)[:n] }

func invalid(format string, args ...any) error {
	return fmt.Errorf("palettize: %s: %w", fmt.Sprintf(format, args...), fs.ErrInvalid)
}
