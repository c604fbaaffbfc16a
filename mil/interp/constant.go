package interp

import (
	"errors"
	"fmt"

	"github.com/anesplit/anesplit/internal/kernel"
	"github.com/anesplit/anesplit/mil"
)

// A Constant is the value of a const or constexpr op, decompressed on demand.
// It reads the program's data where it lies, and is safe for concurrent use.
type Constant struct {
	typ    mil.Type
	bits   int
	at     func(i int) float32
	packed *kernel.Weights // set if the kernels can read it, with the first axis as rows
}

// maxNesting is the longest chain of constexpr ops. coremltools writes two.
const maxNesting = 3

// NewConstant prepares the value of a const, constexpr_lut_to_dense or
// constexpr_blockwise_shift_scale op in a program that passed [mil.Check].
func NewConstant(op *mil.Op) (*Constant, error) {
	if !op.IsConstant() || len(op.Outputs) != 1 {
		return nil, opError(op, errors.New("it is not a constant"))
	}
	c, err := openConstant(op.Outputs[0], 0)
	if err != nil {
		return nil, opError(op, err)
	}
	return c, nil
}

// Bits returns the stored width of an element: that of an index, for a palette.
func (c *Constant) Bits() int { return c.bits }

// Read fills dst with the elements from offset on, in row-major order.
// It is fastest on whole rows.
func (c *Constant) Read(dst []float32, offset int) error {
	if count := c.typ.Elements(); offset < 0 || offset > count-len(dst) {
		return fmt.Errorf("%d elements from %d on are outside a constant of %d", len(dst), offset, count)
	}
	if w := c.packed; w != nil && offset%w.Cols == 0 && len(dst)%w.Cols == 0 {
		w.Widen(dst, offset/w.Cols, len(dst)/w.Cols)
		return nil
	}
	for i := range dst {
		dst[i] = c.at(offset + i)
	}
	return nil
}

func openConstant(v *mil.Value, depth int) (*Constant, error) {
	if t := v.Const(); t != nil {
		return openTensor(t)
	}
	op := v.Op
	if depth == maxNesting {
		return nil, unsupported(fmt.Sprintf("a chain of more than %d constexpr ops", maxNesting))
	}
	open, params := openPalette, []string{"indices", "lut"}
	if op.Kind == "constexpr_blockwise_shift_scale" {
		open, params = openBlockScaled, []string{"data", "scale", "offset"}
	} else if op.Kind != "constexpr_lut_to_dense" {
		return nil, unsupported(fmt.Sprintf("the constant %q of kind %q", op.Name, op.Kind))
	}
	operands := make([]*Constant, len(params))
	for i, param := range params {
		if arg := op.Arg(param); arg != nil {
			var err error
			if operands[i], err = openConstant(arg, depth+1); err != nil {
				return nil, err
			}
		}
	}
	return open(v, operands)
}

func openTensor(t *mil.Tensor) (*Constant, error) {
	switch {
	case t.Type.DType == mil.String:
		return nil, unsupported("ops on strings")
	case t.IsPromise():
		return nil, fmt.Errorf("the constant %q has no data yet: write the package and open it", t.Blob.Key)
	}
	c := &Constant{typ: t.Type, bits: t.Type.DType.Bits(), at: t.Float}
	if t.Type.DType == mil.FP16 {
		c.packed = matrixOf(t)
	}
	return c, nil
}

// matrixOf describes t to the kernels. A vector is one row.
func matrixOf(t *mil.Tensor) *kernel.Weights {
	rows := 1
	if t.Type.Rank() > 1 {
		rows = t.Type.Shape[0]
	}
	return &kernel.Weights{Rows: rows, Cols: t.Type.Elements() / rows, Bits: t.Type.DType.Bits(), Data: t.Data}
}

// blockOf returns the block that holds element i, where each axis of shape is cut into equal blocks.
func blockOf(i int, shape, blocks []int) int {
	block, stride := 0, 1
	for axis := len(shape) - 1; axis >= 0; axis-- {
		block += i % shape[axis] / (shape[axis] / blocks[axis]) * stride
		i, stride = i/shape[axis], stride*blocks[axis]
	}
	return block
}

func openPalette(v *mil.Value, operands []*Constant) (*Constant, error) {
	indices, lut := operands[0], operands[1]
	shape, groups := indices.typ.Shape, lut.typ.Shape[:indices.typ.Rank()]
	if last(lut.typ.Shape) != 1 {
		return nil, unsupported("a palette of vectors")
	}
	bits := indices.typ.DType.Bits()
	c := &Constant{typ: v.Type, bits: bits, at: func(i int) float32 {
		return lut.at(blockOf(i, shape, groups)<<bits + int(indices.at(i)))
	}}
	stored := v.Op.Arg("indices").Const()
	if stored == nil || v.Type.DType != mil.FP16 || len(shape) < 2 || elements(groups[1:]) != 1 {
		return c, nil
	}
	c.packed = matrixOf(stored)
	c.packed.GroupSize = shape[0] / groups[0]
	if tables := v.Op.Arg("lut").Const(); tables != nil {
		c.packed.Tables = kernel.Uint16s(tables.Data)
		return c, nil
	}
	// The tables are themselves compressed, and have at most one entry for each stored bit.
	c.packed.Tables = make([]uint16, lut.typ.Elements())
	for i := range c.packed.Tables {
		c.packed.Tables[i] = kernel.Half(lut.at(i))
	}
	return c, nil
}

func openBlockScaled(v *mil.Value, operands []*Constant) (*Constant, error) {
	data, scale, offset := operands[0], operands[1], operands[2]
	return &Constant{typ: v.Type, bits: data.bits, at: func(i int) float32 {
		block, x := blockOf(i, data.typ.Shape, scale.typ.Shape), data.at(i)
		if offset != nil {
			x -= offset.at(block)
		}
		if x *= scale.at(block); v.Type.DType == mil.FP16 {
			return kernel.Round(x)
		}
		return x
	}}, nil
}

// constant is the rule of a node whose value is known.
type constant struct {
	indivisible
	buf *buffer
}

func (r constant) emit(_ *compiler, n *node) view { return rowMajor(r.buf, n.shape) }

func (g *graph) scalar(dtype mil.DType, x float32) *node {
	if dtype == mil.FP16 {
		return g.add(constant{buf: halfBuffer([]uint16{kernel.Half(x)})}, dtype, nil)
	}
	return g.add(constant{buf: &buffer{mem: &memory{floats: []float32{x}}}}, dtype, nil)
}

func halfBuffer(data []uint16) *buffer { return &buffer{mem: &memory{halves: data}, half: true} }

// constant leaves plain fp16 data where it is, and decompresses any other.
func (g *graph) constant(v *mil.Value) *node {
	buf := &buffer{mem: &memory{}}
	c, err := openConstant(v, 0)
	switch {
	case err != nil:
		g.fail(err)
	case v.Const() != nil && v.Type.DType == mil.FP16:
		buf = halfBuffer(c.halves())
	case g.spend(4*int64(v.Type.Elements()), v):
		buf.mem.floats = make([]float32, v.Type.Elements())
		g.fail(c.Read(buf.mem.floats, 0))
		if v.Type.DType.IsInt() {
			g.fail(checkIntegers(buf.mem.floats))
		}
	}
	return g.add(constant{buf: buf}, v.Type.DType, v.Type.Shape)
}

func (c *Constant) halves() []uint16 { return kernel.Uint16s(c.packed.Data) }

// spend takes the memory for a constant from the budget, if it is there.
func (g *graph) spend(bytes int64, v *mil.Value) bool {
	if g.budget -= bytes; g.budget < 0 {
		g.fail(fmt.Errorf("%w: holding %v as float32", ErrTooLarge, v.Type))
	}
	return g.budget >= 0
}

func checkIntegers(values []float32) error {
	if peak := kernel.MaxAbs(values); peak >= maxInteger {
		return unsupported(fmt.Sprintf("an integer of about %.0f: its limit is %d", peak, maxInteger-1))
	}
	return nil
}

// packedWeights returns a constant weight in the form that the kernels read, or nil.
func (g *graph) packedWeights(v *mil.Value) *kernel.Weights {
	if !v.IsConstant() {
		return nil
	}
	c, err := openConstant(v, 0)
	if err != nil {
		g.fail(err)
		return nil
	}
	if w := c.packed; w != nil && w.Tables != nil && v.Op.Arg("lut").Const() == nil {
		g.spend(2*int64(len(w.Tables)), v)
	}
	return c.packed
}

// scalarValue returns the value of a constant with one element.
func scalarValue(n *node) (float32, bool) {
	r, ok := n.rule.(constant)
	if !ok || elements(n.shape) != 1 || len(r.buf.mem.halves)+len(r.buf.mem.floats) != 1 {
		return 0, false
	}
	v := view{buf: r.buf}
	return v.at(0), true
}
