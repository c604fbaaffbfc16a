package interp

import (
	"slices"
	"testing"

	"github.com/anesplit/anesplit/mil"
)

// rebuild copies a program through a builder, and for each three bytes of edits
// changes one op: its kind, an operand or an entry of a parameter. It returns
// nil if the result is not a valid program.
func rebuild(p *mil.Program, edits []byte) *mil.Program {
	f, b := p.Main(), mil.NewBuilder()
	copies, defined := map[*mil.Value]*mil.Value{}, []*mil.Value{}
	for _, v := range f.Inputs {
		copies[v] = b.Input(v.Name, v.Type.DType, v.Type.Shape...)
		defined = append(defined, copies[v])
	}
	ops := slices.DeleteFunc(slices.Clone(f.Ops), func(op *mil.Op) bool { return op.Kind == "const" })
	for i, op := range ops {
		kind, args, params := op.Kind, mil.Args{}, []string{}
		for param, values := range op.Args {
			list := make([]*mil.Value, len(values))
			for k, v := range values {
				if list[k] = copies[v]; v.Const() != nil {
					list[k] = b.Const("c", v.Const())
				}
			}
			args[param], params = list, append(params, param)
		}
		slices.Sort(params)
		for edit := range slices.Chunk(edits, 3) {
			if len(edit) < 3 || int(edit[0])%len(ops) != i {
				continue
			}
			param, number := params[int(edit[1])%len(params)], int(edit[2])
			switch ints := op.Arg(param).Const().Ints(); {
			case edit[1] >= 224:
				kind = ops[number%len(ops)].Kind
			case op.Arg(param).Type.DType == mil.Bool && len(ints) == 1:
				args[param] = ints[0] == 0
			case op.Arg(param).Type.DType != mil.Int32 || len(ints) == 0:
				args[param] = defined[number%len(defined)]
			case op.Arg(param).Type.Rank() == 0:
				args[param] = number%8 - 4
			default:
				ints[number/8%len(ints)] = number%8 - 2
				args[param] = ints
			}
		}
		results := b.Ops(kind, "op", args)
		if len(results) != len(op.Outputs) {
			return nil
		}
		for k, v := range op.Outputs {
			copies[v], defined = results[k], append(defined, results[k])
		}
	}
	for _, v := range f.Outputs {
		b.Output(v.Name, copies[v])
	}
	edited, _ := b.Program()
	return edited
}

// runEdited requires that a checked program loads and runs, or gives an error, but never panics.
func runEdited(t *testing.T, base uint16, edits []byte) (ran bool) {
	l := layers("")[base/2%8]
	l.positions, l.width = 4, 4 // so that more edits keep the shapes valid
	p := l.program(t)
	if base%2 == 1 {
		p = randomProgram(t, int(base), true)
	}
	if p = rebuild(p, edits); p == nil {
		return false
	}
	for _, opts := range []Options{{}, {Plain: true}, {Observer: &Observer{Report: func([]Result) {}}}} {
		opts.MaxMemory = 1 << 22
		if m, err := Load(p, opts); err == nil {
			inputs, outputs := call{inputs: randomInputs(seeded(1), p.Main(), nil)}.buffers(p.Main())
			ran = m.RunRows(t.Context(), inputs, outputs, 2, 4) == nil
		}
	}
	return ran
}

func TestEditedProgramsDoNotPanic(t *testing.T) {
	rng, ran := seeded(1), 0
	for base := range uint16(1000) {
		if runEdited(t, base, []byte{byte(rng.Uint32()), byte(rng.Uint32()), byte(rng.Uint32())}) {
			ran++
		}
	}
	if ran < 100 {
		t.Errorf("only %d edited programs ran", ran)
	}
}

func FuzzEditedProgram(f *testing.F) {
	for base := range uint16(16) {
		f.Add(base, []byte{byte(3 * base), 1, 2})
	}
	f.Fuzz(func(t *testing.T, base uint16, edits []byte) { runEdited(t, base, edits) })
}
