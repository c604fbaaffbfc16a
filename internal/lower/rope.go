package lower

import (
	"math"

	"github.com/anesplit/anesplit/internal/arch"
	"github.com/anesplit/anesplit/internal/bundle"
)

// RoPEFile returns the content of one of a model's RoPE tables.
func RoPEFile(spec *arch.Spec, m *bundle.Model, table bundle.RoPETable) []byte {
	kind := spec.Full
	if table.Sliding {
		kind = spec.Sliding
	}
	// Pairs beyond RoPE.Pairs keep frequency 0, so cos = 1 and sin = 0: Gemma 4's
	// full layers turn only a quarter of theirs.
	frequencies := make([]float32, kind.HeadDim/2)
	for i := range kind.RoPE.Pairs {
		frequencies[i] = float32(frequency(kind.RoPE, float64(2*i)/float64(kind.HeadDim)))
	}
	return table.Encode(m.RoPERows(), frequencies)
}

func frequency(r arch.RoPE, exponent float64) float64 {
	f := math.Pow(r.Theta, -exponent)
	if r.Factor != 0 {
		f /= r.Factor
	}
	if s := r.Llama3; s != nil {
		turns := f * float64(s.OriginalContext) / (2 * math.Pi)
		kept := min(max((turns-s.LowFreqFactor)/(s.HighFreqFactor-s.LowFreqFactor), 0), 1)
		f *= kept + (1-kept)/s.Factor
	}
	return f
}
