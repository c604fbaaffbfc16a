package lower

import (
	"slices"
	"strings"

	"github.com/anesplit/anesplit/internal/bundle"
	"github.com/anesplit/anesplit/mil"
)

// remember records the keys or values that layer l and its borrowers attend to:
// in prefill the new rows, and in decode the layer's slot of the cache once the
// new row, [1,heads,1,width], is written.
func (g *graph) remember(part bundle.Part, l int, rows *mil.Value) {
	for _, cache := range g.caches {
		if slot := slices.Index(cache.Layers, l); slot >= 0 && cache.Part == part {
			name := strings.ToLower(string(part)) + "_cache"
			rows = g.write(name, cache, slot, rows)
			g.slots[cache.Value] = append(g.slots[cache.Value], g.pad(name+"_padded", rows, 0, cache.Shape[3]-cache.HeadDim))
		}
	}
	g.values[bundle.KV(part, l)] = rows
}

// write returns a slot, without its padding columns, after this step.
func (g *graph) write(name string, cache bundle.Cache, slot int, row *mil.Value) *mil.Value {
	heads, rows := cache.Shape[1], cache.Shape[2]
	from := func(first int) *mil.Value {
		return g.slice(name+"_old", g.values[cache.Value], []int{slot, 0, first, 0}, []int{slot + 1, heads, rows, cache.HeadDim})
	}
	switch {
	case cache.Sliding && rows == 1:
		return row
	case cache.Sliding:
		return g.concat(name, 2, from(1), row)
	}
	// A blend, because the Neural Engine has no scatter.
	update := g.values[bundle.UpdateMask]
	keep := g.once("keep_mask", func() *mil.Value { return g.op("sub", "keep_mask", mil.Args{"x": 1.0, "y": update}) })
	return g.add(name, g.mul(name+"_kept", from(0), keep), g.mul(name+"_new", g.tile(name+"_tiled", row, 1, 1, rows, 1), update))
}

// joinCaches makes each cache's output from its slots.
func (g *graph) joinCaches() {
	for _, cache := range g.caches {
		g.values[cache.Value] = g.concat(bundle.WeightName(cache.Value), 0, g.slots[cache.Value]...)
	}
}
