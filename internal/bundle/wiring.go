package bundle

import (
	"slices"
	"strconv"
)

// Wiring is the chunks, in the order in which they run, and the caches between steps.
type Wiring struct {
	Decode  []Chunk `json:"decode"`
	Prefill []Chunk `json:"prefill,omitempty"`
	Caches  []Cache `json:"caches"`
}

// Cache holds the keys or the values of one chunk's sliding or full layers.
type Cache struct {
	Value   string `json:"value"`
	Part    Part   `json:"part"`
	Sliding bool   `json:"sliding"`
	Layers  []int  `json:"layers"`   // by slot
	HeadDim int    `json:"head_dim"` // columns in use; the rest are zero
	Shape   []int  `json:"shape"`    // [slots, heads, rows, columns]
}

// Bytes is the size of one copy of the cache.
func (c Cache) Bytes() int64 {
	size := int64(2)
	for _, n := range c.Shape {
		size *= int64(n)
	}
	return size
}

// CacheBytes is the size of one copy of all the caches.
func (w *Wiring) CacheBytes() int64 {
	var size int64
	for _, c := range w.Caches {
		size += c.Bytes()
	}
	return size
}

// Cuts lists the first layer of every decode chunk but the first.
func (w *Wiring) Cuts() []int {
	var cuts []int
	for _, c := range w.Decode[1:] {
		cuts = append(cuts, c.Layers[0])
	}
	return cuts
}

// Chunks lists the decode chunks, then the prefill chunks.
func (w *Wiring) Chunks() []Chunk { return slices.Concat(w.Decode, w.Prefill) }

// Wire lays out a model cut before the given layers, with prefill chunks for
// that many tokens if prefill is not 0.
func Wire(m *Model, cuts []int, prefill int) Wiring {
	var w Wiring
	contract := m.contractLayout(cuts)
	for i, layers := range m.spans(cuts) {
		p := wirer{m: m, tokens: 1, contract: contract, Chunk: Chunk{Name: chunkName(i, len(cuts)+1, contract), Layers: layers}}
		w.Caches = append(w.Caches, p.decode()...)
		w.Decode = append(w.Decode, p.Chunk)
	}
	if prefill == 0 {
		return w
	}
	// Swift routes prefill K/V by its own rule, so only that split gets the names that it opens.
	rule := m.ContractCuts(4)
	contract = contract && slices.Equal(cuts, m.ContractCuts(len(cuts)+1))
	if contract {
		cuts = rule
	}
	for i, layers := range m.spans(cuts) {
		owner := slices.IndexFunc(w.Decode, func(c Chunk) bool { return c.Holds(layers[0]) })
		name := "prefill_" + chunkName(i, len(cuts)+1, contract)
		p := wirer{m: m, tokens: prefill, contract: contract, Chunk: Chunk{Name: name, Layers: layers, Weights: w.Decode[owner].Name}}
		p.prefill()
		w.Prefill = append(w.Prefill, p.Chunk)
	}
	return w
}

func (m *Model) spans(cuts []int) [][2]int {
	edges := slices.Concat([]int{0}, cuts, []int{len(m.Layers)})
	spans := make([][2]int, len(cuts)+1)
	for i := range spans {
		spans[i] = [2]int{edges[i], edges[i+1]}
	}
	return spans
}

// owners lists the layers of one kind in a span that compute their own K and V.
func (m *Model) owners(span [2]int, sliding bool) []int {
	var layers []int
	for l := span[0]; l < span[1]; l++ {
		if m.Layers[l].KVFrom == l && m.Layers[l].Sliding == sliding {
			layers = append(layers, l)
		}
	}
	return layers
}

// sources lists, sliding first, the layers whose K and V a layer of the span borrows.
func (m *Model) sources(first, end int) []int {
	var layers []int
	for _, sliding := range kinds {
		for l := first; l < end; l++ {
			if from := m.Layers[l].KVFrom; from != l && m.Layers[l].Sliding == sliding && !slices.Contains(layers, from) {
				layers = append(layers, from)
			}
		}
	}
	return layers
}

// kinds is the order in which sliding and full things are listed.
var kinds = [2]bool{true, false}

// wirer gives one chunk its ports.
type wirer struct {
	Chunk
	m        *Model
	tokens   int
	contract bool
}

func (p *wirer) in(name, value string, shape ...int) {
	p.Inputs = append(p.Inputs, Port{name, value, Float16, shape})
}

func (p *wirer) out(name, value string, shape ...int) {
	p.Outputs = append(p.Outputs, Port{name, value, Float16, shape})
}

func (p *wirer) last() bool { return p.Layers[1] == len(p.m.Layers) }

func (p *wirer) decode() []Cache {
	m := p.m
	p.in(Hidden, Hidden, 1, 1, m.Hidden)
	p.out(Hidden+"_out", Hidden, 1, 1, m.Hidden)
	if m.FullHeadDim > 0 {
		p.in(MaskFull, MaskFull, 1, 1, 1, m.Context)
		p.in(UpdateMask, UpdateMask, 1, 1, m.Context, 1)
	}
	if m.SlidingHeadDim > 0 {
		p.in(MaskSliding, MaskSliding, 1, 1, 1, m.Window)
	}
	p.common(m.CacheRows)
	caches := p.caches()
	for _, layer := range p.borrowed(p.Layers[1], len(m.Layers)) {
		if p.Holds(layer) {
			p.shared(p.out, layer, m.CacheRows)
		}
	}
	return caches
}

func (p *wirer) caches() []Cache {
	m := p.m
	var caches []Cache
	for _, sliding := range kinds {
		layers := m.owners(p.Layers, sliding)
		if layers == nil {
			continue
		}
		for _, part := range Parts {
			stem := cacheStem(part, sliding)
			cache := Cache{
				Value: cacheValue(p.Name, stem), Part: part, Sliding: sliding, Layers: layers, HeadDim: m.HeadDim(sliding),
				Shape: []int{len(layers), m.KVHeads, m.CacheRows(sliding), max(m.SlidingHeadDim, m.FullHeadDim)},
			}
			p.in(stem+"_in", cache.Value, cache.Shape...)
			p.out(stem+"_out", cache.Value, cache.Shape...)
			caches = append(caches, cache)
		}
	}
	return caches
}

func (p *wirer) prefill() {
	m, n := p.m, p.tokens
	rows := func(bool) int { return n }
	p.in(Hidden, Hidden, 1, n, m.Hidden)
	p.in(CausalMask, CausalMask, 1, 1, n, n)
	if p.last() {
		p.in(LastPositionMask, LastPositionMask, 1, n, 1)
	} else {
		p.out(Hidden+"_out", Hidden, 1, n, m.Hidden)
	}
	p.common(rows)
	sources, numbered := m.sources(0, len(m.Layers)), 0
	for l := p.Layers[0]; l < p.Layers[1]; l++ {
		switch layer := m.Layers[l]; {
		case slices.Contains(sources, l):
			p.shared(p.out, l, rows)
		case layer.KVFrom == l:
			for _, part := range Parts {
				p.out(string(part)+strconv.Itoa(numbered), KV(part, l), 1, m.KVHeads, n, m.HeadDim(layer.Sliding))
			}
			numbered++
		}
	}
}

// common adds the ports that decode and prefill chunks have alike.
func (p *wirer) common(rows func(sliding bool) int) {
	m, n := p.m, p.tokens
	for _, table := range m.RoPETables() {
		p.in(table.Value, table.Value, 1, 1, n, table.Width)
	}
	switch width := len(m.Layers) * m.PerLayerWidth; {
	case width == 0:
	case p.Layers[0] > 0:
		p.in(PerLayerCombined, PerLayerCombined, 1, n, width)
	default:
		p.in(PerLayerRaw, PerLayerRaw, 1, n, width)
		if !p.last() {
			p.out(PerLayerCombined+"_out", PerLayerCombined, 1, n, width)
		}
	}
	for _, layer := range p.borrowed(p.Layers[0], p.Layers[1]) {
		if layer < p.Layers[0] {
			p.shared(p.in, layer, rows)
		}
	}
	if p.last() {
		p.Outputs = append(p.Outputs, Port{TokenID, TokenID, Int32, []int{1}})
		p.out(TokenLogit, TokenLogit, 1)
		p.out(Logits, Logits, 1, 1, m.Vocab)
	}
}

// borrowed is Model.sources, except that the contract passes both sources on, read or not.
func (p *wirer) borrowed(first, end int) []int {
	if p.contract {
		first, end = 0, len(p.m.Layers)
	}
	return p.m.sources(first, end)
}

func (p *wirer) shared(add func(name, value string, shape ...int), layer int, rows func(sliding bool) int) {
	sliding := p.m.Layers[layer].Sliding
	for _, part := range Parts {
		add(kvPortName(part, sliding), KV(part, layer), 1, p.m.KVHeads, rows(sliding), p.m.HeadDim(sliding))
	}
}
