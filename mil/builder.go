package mil

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
)

// Args binds an op's parameters. An entry is a *[Value], a []*[Value], a
// *[Tensor], a string, or a bool, int, float32 or float64 or a slice of one of
// these. Floats become fp16, or fp32 beside an fp32 operand; an int beside a
// float operand becomes a float.
type Args map[string]any

// A Builder makes a program of one function, op by op.
//
// It keeps its first error, which [Builder.Program] returns. After an error
// its methods return placeholder values, so that callers need no checks.
type Builder struct {
	fn     *Function
	values map[string]*Value
	ops    map[string]bool
	suffix map[string]int    // the last suffix tried for a name
	consts map[string]*Value // by content
	err    error
}

// NewBuilder starts a program for [SpecVersion].
func NewBuilder() *Builder {
	return &Builder{
		fn:     &Function{Name: "main", Opset: Opset},
		values: map[string]*Value{},
		ops:    map[string]bool{},
		suffix: map[string]int{},
		consts: map[string]*Value{},
	}
}

// Input declares an input tensor.
func (b *Builder) Input(name string, dtype DType, shape ...int) *Value {
	v := &Value{Type: TensorType(dtype, shape...)}
	if err := checkType(v.Type); err != nil {
		b.fail("input %q: %w", name, err)
	}
	b.claim(name, v)
	b.fn.Inputs = append(b.fn.Inputs, v)
	return v
}

// State declares an fp16 buffer that persists between predictions.
func (b *Builder) State(name string, shape ...int) *Value {
	v := b.Input(name, FP16, shape...)
	v.Type.State = true
	return v
}

// Output makes v an output. The value takes the name, and its op keeps its own.
func (b *Builder) Output(name string, v *Value) {
	if v == nil || v.Op == nil || v.IsConstant() || slices.Contains(b.fn.Outputs, v) {
		v = b.Op("identity", name, Args{"x": v}) // an output needs a value of its own
	}
	delete(b.values, v.Name)
	b.claim(name, v)
	b.fn.Outputs = append(b.fn.Outputs, v)
}

// Op adds an op with one output. Literals among args become const ops, shared
// when equal, and defaults are written out. If name is taken it gets a suffix.
func (b *Builder) Op(kind, name string, args Args) *Value {
	outputs := b.Ops(kind, name, args)
	if len(outputs) != 1 {
		b.fail("op %q (%s) has %d outputs: use Ops", name, kind, len(outputs))
	}
	if b.err == nil {
		return outputs[0]
	}
	if x, ok := args["x"].(*Value); ok && x != nil {
		return &Value{Type: x.Type}
	}
	return &Value{}
}

// Ops is [Builder.Op] for any number of outputs. It returns nil after an error.
func (b *Builder) Ops(kind, name string, args Args) []*Value {
	if b.err != nil {
		return nil
	}
	op := &Op{Kind: kind, Args: make(map[string][]*Value, len(args))}
	types, err := b.bind(op, args)
	if err != nil {
		b.fail("op %q (%s): %w", name, kind, err)
		return nil
	}
	return b.add(op, name, types...)
}

// Const adds a named constant.
func (b *Builder) Const(name string, t *Tensor) *Value {
	if err := checkTensor(t); err != nil {
		b.fail("constant %q: %w", name, err)
		return &Value{}
	}
	return b.add(&Op{Kind: "const", Const: t}, name, t.Type)[0]
}

// Blob adds a constant that is only promised: its data goes into the weight
// file later, under key.
func (b *Builder) Blob(name, key string, t Type) *Value { return b.Const(name, promise(key, t)) }

// Palettized adds an fp16 weight that is promised as indices of the given
// width, and one table for every groupSize rows.
func (b *Builder) Palettized(name, indicesKey, lutKey string, shape []int, bits, groupSize int) *Value {
	if IndexType(bits) == Opaque || len(shape) == 0 || groupSize < 1 || shape[0]%groupSize != 0 {
		b.fail("weight %q: cannot palettize %v with %d bits in groups of %d rows", name, shape, bits, groupSize)
		return &Value{Type: TensorType(FP16, shape...)}
	}
	lut := slices.Repeat([]int{1}, len(shape)+2) // [rows/groupSize, 1, ..., 2^bits, 1]
	lut[0], lut[len(shape)] = shape[0]/groupSize, 1<<bits
	return b.Op("constexpr_lut_to_dense", name, Args{
		"indices": promise(indicesKey, TensorType(IndexType(bits), shape...)),
		"lut":     promise(lutKey, TensorType(FP16, lut...)),
	})
}

// Program returns the checked program, or the first error.
func (b *Builder) Program() (*Program, error) {
	if b.err != nil {
		return nil, b.err
	}
	p := &Program{SpecVersion: SpecVersion, Functions: []*Function{b.fn}}
	if err := Check(p); err != nil {
		return nil, err
	}
	return p, nil
}

func promise(key string, t Type) *Tensor { return &Tensor{Type: t, Blob: &Blob{Key: key}} }

func (b *Builder) fail(format string, args ...any) {
	if b.err == nil {
		b.err = fmt.Errorf(format, args...)
	}
}

// bind fills op.Args in the table's order, and infers op's results.
func (b *Builder) bind(op *Op, args Args) ([]Type, error) {
	def := opTable[op.Kind]
	if def == nil {
		return nil, fmt.Errorf("unknown op; the known ones are %v", slices.Sorted(maps.Keys(opTable)))
	}
	for name := range args {
		op.Args[name] = nil // so that a misspelled one is reported
	}
	for i := range def.params {
		p := &def.params[i]
		arg, given := args[p.name]
		if !given && p.fallback != nil {
			arg, given = p.fallback(op), true
		}
		if !given {
			continue
		}
		values, err := b.argument(op, p, arg)
		if err != nil {
			return nil, fmt.Errorf("parameter %s: %w", p.name, err)
		}
		op.Args[p.name] = values
	}
	types, err := def.resultTypes(op, true)
	for i := 0; err == nil && i < len(types); i++ {
		err = checkType(types[i])
	}
	return types, err
}

func (b *Builder) argument(op *Op, p *param, arg any) ([]*Value, error) {
	if v, ok := arg.(*Value); ok {
		arg = []*Value{v}
	}
	if values, ok := arg.([]*Value); ok {
		if slices.ContainsFunc(values, func(v *Value) bool { return v == nil || b.values[v.Name] != v }) {
			return nil, fmt.Errorf("a value is nil or comes from another builder")
		}
		return slices.Clone(values), nil
	}
	t, err := p.literal(op, arg)
	if err == nil {
		err = checkTensor(t)
	}
	switch {
	case err != nil:
		return nil, err
	case op.IsConstant():
		return []*Value{{Type: t.Type, Inline: t}}, nil
	case (p.name == "begin" || p.name == "end") && slices.ContainsFunc(t.Ints(), func(i int) bool { return i < 0 }):
		// coremltools 9 resolves negative bounds in place, which would change a shared constant.
		return []*Value{b.Const("bounds", t)}, nil
	}
	return []*Value{b.sharedConst(t)}, nil
}

func (b *Builder) sharedConst(t *Tensor) *Value {
	key := t.Type.String() + string(t.Data)
	for _, s := range t.Strings {
		key += strconv.Quote(s)
	}
	if t.Blob != nil {
		key = "blob " + t.Blob.Key + key
	}
	if b.consts[key] == nil {
		b.consts[key] = b.Const("const_"+strconv.Itoa(len(b.consts)), t)
	}
	return b.consts[key]
}

func (b *Builder) add(op *Op, name string, types ...Type) []*Value {
	if name == "" {
		name = op.Kind
	}
	op.Name = b.unique(name)
	b.ops[op.Name] = true
	for i, t := range types {
		v := &Value{Name: op.Name, Type: t, Op: op}
		if len(types) > 1 {
			v.Name = b.unique(op.Name + "_" + strconv.Itoa(i))
		}
		b.values[v.Name] = v
		op.Outputs = append(op.Outputs, v)
	}
	b.fn.Ops = append(b.fn.Ops, op)
	return slices.Clone(op.Outputs)
}

func (b *Builder) unique(base string) string {
	name := base
	for b.ops[name] || b.values[name] != nil {
		b.suffix[base]++
		name = base + "_" + strconv.Itoa(b.suffix[base])
	}
	return name
}

// claim gives v a name of the model's interface, which must be exact: an inner
// value that has the name gives way.
func (b *Builder) claim(name string, v *Value) {
	if other := b.values[name]; other != nil {
		if other.Op == nil || slices.Contains(b.fn.Outputs, other) {
			b.fail("two inputs or outputs are named %q", name)
		}
		other.Name = b.unique(name)
		b.values[other.Name] = other
	}
	v.Name, b.values[name] = name, v
}
