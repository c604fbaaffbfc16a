package interp

import (
	"cmp"
	"fmt"
	"math"
	"slices"

	"github.com/anesplit/anesplit/internal/kernel"
	"github.com/anesplit/anesplit/mil"
)

// A rowFunc computes a row of a result from a row of its operand.
type rowFunc func(w *worker, dst, x []float32)

// rowwise works along the last axis: a reduction, a norm, a softmax or a sort.
type rowwise struct {
	kind    string
	apply   rowFunc
	epsilon float32 // of a layer_norm
}

func (rowwise) follow(n *node, axis int) []int {
	if axis == n.rank()-1 {
		return nil
	}
	return []int{axis}
}

func (r rowwise) emit(c *compiler, n *node) view {
	x, dst := c.asRows(c.operand(n, 0), false), c.scratch(c.shape(n), false)
	width := last(dst.shape)
	run := c.overBlocks(len(c.workers), x.shape, last(x.shape), func(w *worker, line, _, count int) {
		row := dst.floats(line * width)[:width]
		r.apply(w, row, x.floats(x.line(line))[:count])
		roundTo(n.dtype, row)
	})
	c.add(step{run: run, writes: dst, reads: []view{x}})
	return dst
}

// rowwise adds a node that turns each row of x into one of the given width.
func (g *graph) rowwise(r rowwise, dtype mil.DType, x *node, width int) *node {
	return g.add(r, dtype, replaced(x.shape, x.rank()-1, width), x)
}

// axesLast transposes x so that the given axes come last, and merges them.
func (g *graph) axesLast(x *node, axes []int) (rows *node, perm []int) {
	axes = positives(axes, x.rank())
	slices.Sort(axes)
	kept := slices.DeleteFunc(axesUpTo(x.rank()), func(axis int) bool { return slices.Contains(axes, axis) })
	perm = slices.Concat(kept, axes)
	shape := append(permuted(x.shape, kept), elements(permuted(x.shape, axes)))
	return g.reshape(g.transpose(x, perm...), shape...), perm
}

var reductions = map[string]func(x []float32) float32{
	"reduce_sum":    kernel.Sum,
	"reduce_mean":   func(x []float32) float32 { return kernel.Sum(x) / float32(len(x)) },
	"reduce_max":    kernel.Max,
	"reduce_min":    slices.Min[[]float32],
	"reduce_argmax": func(x []float32) float32 { return firstIndex(x, kernel.Max(x)) },
	"reduce_argmin": func(x []float32) float32 { return firstIndex(x, slices.Min(x)) },
}

// firstIndex returns the first place of a value of x, which may be NaN.
func firstIndex(x []float32, value float32) float32 {
	if isNaN(value) {
		return float32(slices.IndexFunc(x, isNaN))
	}
	return float32(slices.Index(x, value))
}

func isNaN(x float32) bool { return math.IsNaN(float64(x)) }

// reduction translates the ops that work along axes.
func (g *graph) reduction(op *mil.Op, out mil.Type) *node {
	reduce := reductions[op.Kind]
	if reduce == nil && op.Kind != "softmax" && op.Kind != "layer_norm" {
		return nil
	}
	x, axes := g.arg("x"), op.Ints("axis")
	switch {
	case op.Arg("axes") != nil:
		axes = op.Ints("axes")
	case axes == nil:
		axes = axesUpTo(x.rank())
	}
	rows, perm := g.axesLast(x, axes)
	switch op.Kind {
	case "softmax":
		rows = g.rowwise(rowwise{kind: op.Kind, apply: softmax}, x.dtype, rows, last(rows.shape))
	case "layer_norm":
		rows = g.layerNorm(op, rows)
	default:
		g.checkIndices(op, rows)
		apply := func(_ *worker, dst, x []float32) { dst[0] = reduce(x) }
		return g.rowwise(rowwise{kind: op.Kind, apply: apply}, out.DType, rows, 1)
	}
	return g.transpose(g.reshape(rows, permuted(x.shape, perm)...), inverse(perm)...)
}

func (g *graph) checkIndices(op *mil.Op, rows *node) {
	if op.Ints("axis") != nil && last(rows.shape) > maxInteger {
		g.fail(unsupported(fmt.Sprintf("indices into %d elements: its limit is %d", last(rows.shape), maxInteger)))
	}
}

func softmax(w *worker, dst, x []float32) {
	kernel.Sub(dst, x, w.scalar(kernel.Max(x)))
	kernel.Exp(dst, dst)
	kernel.Div(dst, dst, w.scalar(kernel.Sum(dst)))
}

// layerNorm applies the gain and the bias before it rounds.
func (g *graph) layerNorm(op *mil.Op, x *node) *node {
	epsilon, width := op.Float("epsilon"), last(x.shape)
	apply := func(w *worker, dst, x []float32) {
		kernel.Sub(dst, x, w.scalar(kernel.Sum(x)/float32(len(x))))
		divideByRMS(w, dst, dst, epsilon)
	}
	typeBefore := func(params ...string) mil.DType {
		if slices.ContainsFunc(params, func(p string) bool { return op.Arg(p) != nil }) {
			return mil.FP32
		}
		return x.dtype
	}
	y := g.rowwise(rowwise{op.Kind, apply, epsilon}, typeBefore("gamma", "beta"), x, width)
	if op.Arg("gamma") != nil {
		y = g.arithmetic(opMul, typeBefore("beta"), y.shape, y, g.reshape(g.arg("gamma"), width))
	}
	if op.Arg("beta") != nil {
		y = g.arithmetic(opAdd, x.dtype, y.shape, y, g.reshape(g.arg("beta"), width))
	}
	return y
}

// divideByRMS returns the divisor.
func divideByRMS(w *worker, dst, x []float32, epsilon float32) float32 {
	rms := float32(math.Sqrt(float64(kernel.Dot(x, x)/float32(len(x)) + epsilon)))
	kernel.Div(dst, x, w.scalar(rms))
	return rms
}

// topK sorts each row stably, once for each output.
func (g *graph) topK(op *mil.Op) []*node {
	rows, perm := g.axesLast(g.arg("x"), op.Ints("axis"))
	g.checkIndices(op, rows)
	direction := -1
	if op.Bool("ascending") {
		direction = 1
	}
	results := make([]*node, len(op.Outputs))
	for output, v := range op.Outputs {
		apply := func(_ *worker, dst, x []float32) {
			order := axesUpTo(len(x))
			slices.SortStableFunc(order, func(a, b int) int { return direction * cmp.Compare(x[a], x[b]) })
			for i := range dst {
				dst[i] = [2]float32{x[order[i]], float32(order[i])}[output]
			}
		}
		top := g.rowwise(rowwise{kind: op.Kind, apply: apply}, v.Type.DType, rows, op.Int("k"))
		results[output] = g.transpose(top, inverse(perm)...)
	}
	return results
}
