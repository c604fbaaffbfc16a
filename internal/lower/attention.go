package lower

import (
	"github.com/anesplit/anesplit/internal/bundle"
	"github.com/anesplit/anesplit/mil"
)

// attention takes the normed input as channels, and gives the heads' results as channels.
func (g *graph) attention(l int, x *mil.Value) *mil.Value {
	layer, kind := &g.spec.Layers[l], g.spec.Attention(l)
	heads, width := g.spec.Heads, kind.HeadDim
	project := func(name, tensor string, count int, gain string, normed bool) *mil.Value {
		y := g.channelsToHeads(name+"_heads", g.linear(name+"_proj", x, tensor), count, width)
		if normed {
			y = g.norm(name+"_norm", y, gain)
		}
		return y
	}

	q := g.rotate("q", project("q", layer.Q, heads, layer.QNorm, layer.QNorm != ""), layer.Sliding)
	if kind.ScoreScale != 1 { // on q, not on the scores, which might overflow first
		q = g.mul("q_scaled", q, kind.ScoreScale)
	}
	if g.spec.OwnsKV(l) {
		k := g.rotate("k", project("k", layer.K, g.spec.KVHeads, layer.KNorm, layer.KNorm != ""), layer.Sliding)
		g.remember(bundle.Key, l, k)
		g.remember(bundle.Value, l, project("v", layer.V, g.spec.KVHeads, "", layer.VNorm))
	}
	k := g.repeat("k_all", g.values[bundle.KV(bundle.Key, layer.KVFrom)], layer.Sliding)
	v := g.repeat("v_all", g.values[bundle.KV(bundle.Value, layer.KVFrom)], layer.Sliding)

	scores := g.op("matmul", "scores", mil.Args{"x": q, "y": k, "transpose_y": true})
	weights := g.softmax(g.add("scores_masked", scores, g.mask(layer.Sliding)))
	return g.headsToChannels("context", g.op("matmul", "context_heads", mil.Args{"x": weights, "y": v}), heads*width)
}

// rotate applies RoPE: x·cos + [-x₂, x₁]·sin.
func (g *graph) rotate(name string, x *mil.Value, sliding bool) *mil.Value {
	cos, sin := g.values[bundle.CosFull], g.values[bundle.SinFull]
	if sliding {
		cos, sin = g.values[bundle.CosSliding], g.values[bundle.SinSliding]
	}
	halves := g.Ops("split", g.prefix+name+"_halves", mil.Args{"x": x, "num_splits": 2, "axis": -1})
	if halves == nil { // the builder has failed
		return x
	}
	turned := g.concat(name+"_turned", -1, g.mul(name+"_negated", halves[1], -1.0), halves[0])
	return g.add(name+"_rope", g.mul(name+"_cos", x, cos), g.mul(name+"_sin", turned, sin))
}

// repeat gives each query head a copy of its K/V head. Broadcasting in the
// matmul instead was part of a change that ran 5.5 times slower on a phone.
func (g *graph) repeat(name string, x *mil.Value, sliding bool) *mil.Value {
	heads, groups := g.spec.Heads, g.spec.KVHeads
	if groups == 1 || groups == heads {
		return g.tile(name, x, 1, heads/groups, 1, 1)
	}
	rows, width := g.model.CacheRows(sliding), g.model.HeadDim(sliding)
	if g.prefill {
		rows = g.tokens
	}
	x = g.tile(name+"_tiled", g.reshape(name+"_groups", x, 1, groups, 1, rows, width), 1, 1, heads/groups, 1, 1)
	return g.reshape(name, x, 1, heads, rows, width)
}

// softmax is spelled out because the native op has not been proven with a mask of -inf.
func (g *graph) softmax(x *mil.Value) *mil.Value {
	reduce := func(kind, name string, x *mil.Value) *mil.Value {
		return g.op(kind, name, mil.Args{"x": x, "axes": []int{-1}, "keep_dims": true})
	}
	shifted := g.op("sub", "scores_shifted", mil.Args{"x": x, "y": reduce("reduce_max", "scores_max", x)})
	exp := g.op("exp", "scores_exp", mil.Args{"x": shifted})
	return g.op("real_div", "probabilities", mil.Args{"x": exp, "y": reduce("reduce_sum", "scores_sum", exp)})
}

func (g *graph) mask(sliding bool) *mil.Value {
	causal, n, window := g.values[bundle.CausalMask], g.tokens, g.model.Window
	switch {
	case !g.prefill && sliding:
		return g.values[bundle.MaskSliding]
	case !g.prefill:
		return g.values[bundle.MaskFull]
	case !sliding || n <= window:
		return causal
	}
	// Row i of the transposed causal mask hides the columns before i. Moved down by
	// window-1 rows, it hides those that have left the window, with no N×N constant.
	// The diagonal stays visible, so that no row, padding included, is all -inf.
	return g.once("window_mask", func() *mil.Value {
		past := g.slice("window_rows", g.swapLast("window_swap", causal, 4), []int{0, 0, 0, 0}, []int{1, 1, n - window + 1, n})
		return g.add("window_mask", causal, g.pad("window_past", past, window-1, 0))
	})
}
