package bundle

import (
	"fmt"
	"slices"
	"strings"
)

// This file holds what CoreML-LLM's Swift package assumes of a bundle: "the contract".

// Head widths that the Swift package hard-codes.
const (
	swiftSlidingHeadDim = 256
	swiftFullHeadDim    = 512
)

// ContractCuts returns the contract's cuts for three or four chunks, or nil if
// its rule does not apply to the model.
func (m *Model) ContractCuts(chunks int) []int {
	full := m.owners([2]int{0, len(m.Layers)}, false)
	if full == nil {
		return nil
	}
	end := full[len(full)-1] + 1
	cuts := []int{(end + 1) / 2, end, end + (len(m.Layers)-end)/2}
	switch {
	case cuts[2] == cuts[1] || !m.contractLayout(cuts):
		return nil
	case chunks == 3:
		return slices.Delete(cuts, 1, 2)
	case chunks == 4:
		return cuts
	}
	return nil
}

func (m *Model) contractLayout(cuts []int) bool { return m.layoutObstacle(cuts) == "" }

// layoutObstacle says why chunks cut like this cannot have the contract's inputs and outputs.
func (m *Model) layoutObstacle(cuts []int) string {
	sources := m.sources(0, len(m.Layers))
	switch {
	case m.PerLayerWidth == 0:
		return "it runs only Gemma 4 models with per-layer embeddings"
	case len(sources) != 2:
		return "it needs trailing layers that share a sliding and a full layer's K/V"
	case len(cuts) != 2 && len(cuts) != 3:
		return fmt.Sprintf("it runs three or four chunks, not %d", len(cuts)+1)
	}
	for i, span := range m.spans(cuts) {
		for _, sliding := range kinds {
			if owns := m.owners(span, sliding) != nil; owns != (i < 2) {
				return "it needs all the layers that own K/V in chunks 1 and 2, with a sliding and a full one in each"
			}
		}
	}
	if slices.Min(sources) < cuts[0] {
		return "it takes the shared K/V from chunk 2"
	}
	return ""
}

// chunkName gives the names that Swift opens only to its own layouts. With any
// other it finds no chunk1 and fails at load, where it might have produced noise.
func chunkName(index, count int, contract bool) string {
	switch {
	case !contract:
		return fmt.Sprintf("chunk%dof%d", index+1, count)
	case count == 3 && index > 0:
		return fmt.Sprintf("chunk%d_3way", index+1)
	}
	return fmt.Sprintf("chunk%d", index+1)
}

// SwiftObstacle says why CoreML-LLM's Swift package ("it") cannot load the
// bundle, or returns "" if it can.
func (m *Manifest) SwiftObstacle() string {
	model := &m.Model
	if obstacle := model.layoutObstacle(m.Cuts()); obstacle != "" {
		return obstacle
	}
	if model.SlidingHeadDim != swiftSlidingHeadDim || model.FullHeadDim != swiftFullHeadDim {
		return fmt.Sprintf("it needs heads of width %d and %d, not %d and %d",
			swiftSlidingHeadDim, swiftFullHeadDim, model.SlidingHeadDim, model.FullHeadDim)
	}
	if slices.ContainsFunc(m.Embeddings, func(e Embedding) bool { return e.Encoding != Int8Rows }) {
		return "it reads only 8-bit embeddings"
	}
	return ""
}

// SwiftIgnoresPrefill reports whether the bundle has prefill chunks under names that Swift does not open.
func (m *Manifest) SwiftIgnoresPrefill() bool {
	return len(m.Prefill) > 0 && strings.Contains(m.Prefill[0].Name, "of")
}
