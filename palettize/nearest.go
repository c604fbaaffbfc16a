package palettize

import (
	"math"

	"github.com/anesplit/anesplit/internal/kernel"
)

// nearest finds the entries of a sorted table that are closest to weights.
type nearest struct {
	entries int
	// A weight's index is the number of limits below it. Limits are midpoints,
	// padded with infinity.
	limits [256]float32
	// tree has the first 15 limits as a search tree: the children of i are 2i and 2i+1.
	tree [16]float32
	// guess maps the upper half of a weight's pattern to the least index that it
	// can have. It is filled on first use.
	guess   [1 << 16]uint8
	guessed bool
}

func (n *nearest) reset(table []uint16) {
	n.entries, n.guessed = len(table), false
	for i := range max(len(table), 16) {
		n.limits[i] = float32(math.Inf(1))
	}
	// Going down, a repeated entry takes the limit above it and so is never chosen.
	for i := len(table) - 2; i >= 0; i-- {
		low, high := kernel.Float(table[i]), kernel.Float(table[i+1])
		switch middle := (low + high) / 2; {
		case low == high:
			n.limits[i] = n.limits[i+1]
		case kernel.Round(middle) == high: // a tie goes where fp16 rounding would take it
			n.limits[i] = math.Nextafter32(middle, low)
		default:
			n.limits[i] = middle
		}
	}
	for i, limit := range [...]int{7, 3, 11, 1, 5, 9, 13, 0, 2, 4, 6, 8, 10, 12, 14} {
		n.tree[i+1] = n.limits[limit]
	}
}

func (n *nearest) findGo(dst []uint8, values []float32) {
	if !n.guessed && len(values) > 0 {
		n.fillGuesses()
	}
	dst = dst[:len(values)]
	for i, v := range values {
		index := n.guess[math.Float32bits(v)>>16]
		var step uint8 // the first step is common enough to be worth taking without a branch
		if v > n.limits[index] {
			step = 1
		}
		for index += step; v > n.limits[index]; {
			index++
		}
		dst[i] = index
	}
}

func (n *nearest) fillGuesses() {
	const half = 1 << 15
	n.guessed = true
	positive, negative := n.guess[:half], n.guess[half:]
	up, down := 0, half // positive[:up] and negative[down:] are filled
	for index, limit := range n.limits[:n.entries] {
		top := int(math.Float32bits(limit) >> 16 & (half - 1))
		if limit < 0 {
			fill(negative[top:down], uint8(index))
			down = top
			continue
		}
		fill(negative[:down], uint8(index))
		fill(positive[up:top+1], uint8(index))
		up, down = top+1, 0
	}
}

func fill(s []uint8, v uint8) {
	if len(s) == 0 {
		return
	}
	s[0] = v
	for n := 1; n < len(s); n *= 2 {
		copy(s[n:], s[:n])
	}
}
