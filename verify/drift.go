package verify

import (
	"fmt"
	"math"

	"github.com/anesplit/anesplit/internal/bundle"
	"github.com/anesplit/anesplit/internal/kernel"
)

// A drift is how far a run's residual stream is from a trace, by tap and position.
type drift struct {
	trace  *trace
	scale  float32   // from the bundle's residual stream to the source's
	row    []float32 // scratch
	points [][]point // by tap
}

type point struct {
	chunk    string
	position int
	gap
}

func newDrift(t *trace, model *bundle.Model) *drift {
	if t == nil {
		return nil
	}
	return &drift{trace: t, scale: float32(1 / model.ResidualScale), row: make([]float32, model.Hidden), points: make([][]point, len(t.taps))}
}

// add takes a tap's values [tokens or more, hidden] from a position on.
func (d *drift) add(tap int, chunk string, position, tokens int, values []float32) {
	for i := range min(tokens, len(values)/len(d.row)) {
		if want := d.trace.at(tap, position+i); want != nil {
			kernel.Scale(d.row, values[i*len(d.row):], d.scale)
			d.points[tap] = append(d.points[tap], point{chunk, position + i, measure(d.row, want)})
		}
	}
}

// mean is the relative error at a tap. Every position counts alike: the first
// token's activations can be a hundred times the others'.
func (d *drift) mean(tap int) float64 {
	sum := 0.0
	for _, p := range d.points[tap] {
		sum += p.relative() * p.relative()
	}
	return math.Sqrt(sum / float64(len(d.points[tap])))
}

// Rounding to fp16 leaves about noiseFloor at the first tap, and adds a little at
// each later one. A fault shows as a jump.
const (
	noiseFloor = 1e-3
	clearJump  = 3
	faintJump  = 1.5
)

// origin finds the first tap whose error jumps, or failing that the one that
// rises most. It returns nil if none stands out.
func (d *drift) origin() (*Place, string) {
	best, bestJump, before, level := -1, faintJump, 0.0, noiseFloor
	for tap := 0; tap < len(d.points) && bestJump < clearJump; tap++ {
		if len(d.points[tap]) == 0 {
			continue
		}
		e := d.mean(tap)
		if math.IsNaN(e) {
			e = math.Inf(1)
		}
		if e/level > bestJump {
			best, bestJump, before = tap, e/level, level
		}
		level = max(level, e)
	}
	if best < 0 {
		return nil, ""
	}
	first := d.points[best][0]
	for _, p := range d.points[best] {
		if p.relative() > min(bestJump, clearJump)*before || math.IsNaN(p.squared) {
			first = p
			break
		}
	}
	place, part := &Place{Chunk: first.chunk, Layer: best / 2, Op: bundle.AttentionTap(best / 2), Position: first.position}, "in its attention"
	switch {
	case best == 0:
		part += " or the embedding"
	case best%2 == 1:
		place.Op, part = bundle.LayerTap(best/2), "after its attention"
	}
	return place, fmt.Sprintf("the first to diverge is %s, layer %d, %s, from position %d on: the residual stream's error goes from %.2g to %.2g",
		place.Chunk, place.Layer, part, place.Position, before, d.mean(best))
}
