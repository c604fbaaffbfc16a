package interp

import (
	"math"

	"github.com/anesplit/anesplit/internal/kernel"
	"github.com/anesplit/anesplit/mil"
)

const (
	opAdd = kernel.OpAdd
	opSub = kernel.OpSub
	opMul = kernel.OpMul
	opDiv = kernel.OpDiv
)

// maxInteger is where float32 stops holding every integer.
const maxInteger = 1 << 24

const maxFloat = math.MaxFloat32

var (
	negInf     = float32(math.Inf(-1))
	notANumber = float32(math.NaN())
)

// roundTo rounds values to a type. Integers are cut towards zero, and narrow ones wrap.
func roundTo(dtype mil.DType, values []float32) {
	switch dtype {
	case mil.FP32:
	case mil.FP16:
		kernel.RoundHalf(values)
	default:
		for i, x := range values {
			values[i] = roundInteger(dtype, x)
		}
	}
}

func roundInteger(dtype mil.DType, x float32) float32 {
	// Go leaves the conversion of a value that is out of range to the CPU.
	var n int64
	if math.Abs(float64(x)) < 1<<62 {
		n = int64(x)
	}
	switch dtype {
	case mil.Bool:
		return truth(x != 0)
	case mil.Int8:
		return float32(int8(n))
	case mil.Uint8:
		return float32(uint8(n))
	case mil.Int16:
		return float32(int16(n))
	case mil.Uint16:
		return float32(uint16(n))
	}
	return float32(n)
}

func truth(b bool) float32 {
	if b {
		return 1
	}
	return 0
}

// arithmetic is add, sub, mul or real_div.
type arithmetic struct{ op kernel.Op }

func (arithmetic) follow(n *node, axis int) []int { return followBroadcast(n, axis) }

func (r arithmetic) emit(c *compiler, n *node) view {
	half := n.dtype == mil.FP16
	return c.mapOperands(n, true, func(dst, a, b, _ []float32) {
		kernel.Elementwise(r.op, dst, a, b, half)
		if !half {
			roundTo(n.dtype, dst)
		}
	})
}

func (g *graph) arithmetic(op kernel.Op, dtype mil.DType, shape []int, x, y *node) *node {
	if op == opAdd && dtype == mil.FP16 {
		if fused := g.fuseBlend(x, y, shape); fused != nil {
			return fused
		}
	}
	return g.add(arithmetic{op}, dtype, shape, x, y)
}

// A mapFunc computes dst from up to three operands of its length.
type mapFunc func(dst, a, b, c []float32)

// mapping is any other op that works element by element.
type mapping struct {
	kind  string
	apply mapFunc
}

func (mapping) follow(n *node, axis int) []int { return followBroadcast(n, axis) }

func (r mapping) emit(c *compiler, n *node) view {
	return c.mapOperands(n, false, func(dst, a, b, c []float32) {
		r.apply(dst, a, b, c)
		roundTo(n.dtype, dst)
	})
}

// mapOperands adds a step that applies f to n's operands. If f takes scalars,
// an operand that is constant along a line reaches it as one element.
func (c *compiler) mapOperands(n *node, takesScalars bool, f mapFunc) view {
	shape := c.shape(n)
	views := make([]view, 1, 1+len(n.in))
	for i := range n.in {
		views = append(views, c.operand(n, i).broadcast(shape))
	}
	views[0] = c.scratchLike(shape, views[1:])
	aligned := align(views...)
	dst, operands := &aligned[0], aligned[1:]
	run := c.overBlocks(len(c.workers), dst.shape, blockSize, func(w *worker, line, position, count int) {
		var args [3][]float32
		for i := range operands {
			x := &operands[i]
			stride := last(x.strides)
			tmp := w.blocks[i][:count]
			if stride == 0 && takesScalars {
				tmp = tmp[:1]
			}
			args[i] = x.load(x.line(line)+position*stride, tmp)
		}
		f(dst.floats(dst.line(line) + position)[:count], args[0], args[1], args[2])
	})
	c.add(step{run: run, writes: views[0], reads: views[1:]})
	return views[0]
}

// scratchLike reserves a result whose axes lie in the order of the first operand
// that is not broadcast, so that the transposes around a conv never move data.
func (c *compiler) scratchLike(shape []int, operands []view) view {
	for _, v := range operands {
		if elements(v.distinct().shape) == elements(shape) && !c.plain {
			order := v.order()
			return c.scratch(permuted(shape, order), false).permute(inverse(order))
		}
	}
	return c.scratch(shape, false)
}
