package lower

import (
	"slices"

	"github.com/anesplit/anesplit/mil"
)

// Shorthands. Those that only move data emit nothing when there is nothing to move.

func (g *graph) op(kind, name string, args mil.Args) *mil.Value {
	return g.Op(kind, g.prefix+name, args)
}

func (g *graph) add(name string, x, y any) *mil.Value {
	return g.op("add", name, mil.Args{"x": x, "y": y})
}

func (g *graph) mul(name string, x, y any) *mil.Value {
	return g.op("mul", name, mil.Args{"x": x, "y": y})
}

func (g *graph) concat(name string, axis int, values ...*mil.Value) *mil.Value {
	if len(values) == 1 {
		return values[0]
	}
	return g.op("concat", name, mil.Args{"values": values, "axis": axis})
}

func (g *graph) reshape(name string, x *mil.Value, shape ...int) *mil.Value {
	if slices.Equal(x.Type.Shape, shape) {
		return x
	}
	return g.op("reshape", name, mil.Args{"x": x, "shape": shape})
}

// swapLast transposes the last two axes.
func (g *graph) swapLast(name string, x *mil.Value, rank int) *mil.Value {
	perm := []int{0, 1, 2, 3}[:rank]
	perm[rank-2], perm[rank-1] = rank-1, rank-2
	return g.op("transpose", name, mil.Args{"x": x, "perm": perm})
}

func (g *graph) slice(name string, x *mil.Value, begin, end []int) *mil.Value {
	if slices.Max(begin) == 0 && slices.Equal(x.Type.Shape, end) {
		return x
	}
	return g.op("slice_by_index", name, mil.Args{"x": x, "begin": begin, "end": end})
}

func (g *graph) tile(name string, x *mil.Value, reps ...int) *mil.Value {
	if slices.Max(reps) == 1 {
		return x
	}
	return g.op("tile", name, mil.Args{"x": x, "reps": reps})
}

// pad adds zeros above the rows and after the columns of the last two axes.
func (g *graph) pad(name string, x *mil.Value, above, after int) *mil.Value {
	if above == 0 && after == 0 {
		return x
	}
	return g.op("pad", name, mil.Args{"x": x, "pad": []int{above, 0, 0, after}})
}

// once builds a value that several layers use, at its first use.
func (g *graph) once(name string, build func() *mil.Value) *mil.Value {
	if g.values[name] == nil {
		prefix := g.prefix
		g.prefix = ""
		g.values[name] = build()
		g.prefix = prefix
	}
	return g.values[name]
}

// The residual stream is rows, [1,N,C]; convs take channels, [1,C,1,N]; attention
// takes heads, [1,heads,N,d]. For one token all three are the same bytes, so only
// prefill transposes.

func (g *graph) rowsToChannels(name string, x *mil.Value, width int) *mil.Value {
	if g.tokens > 1 {
		x = g.swapLast(name+"_swap", x, 3)
	}
	return g.reshape(name, x, 1, width, 1, g.tokens)
}

func (g *graph) channelsToRows(name string, x *mil.Value, width int) *mil.Value {
	if g.tokens == 1 {
		return g.reshape(name, x, 1, 1, width)
	}
	return g.swapLast(name, g.reshape(name+"_flat", x, 1, width, g.tokens), 3)
}

func (g *graph) channelsToHeads(name string, x *mil.Value, heads, width int) *mil.Value {
	if g.tokens == 1 {
		return g.reshape(name, x, 1, heads, 1, width)
	}
	return g.swapLast(name, g.reshape(name+"_split", x, 1, heads, width, g.tokens), 4)
}

func (g *graph) headsToChannels(name string, x *mil.Value, width int) *mil.Value {
	if g.tokens > 1 {
		x = g.swapLast(name+"_swap", x, 4)
	}
	return g.reshape(name, x, 1, width, 1, g.tokens)
}
