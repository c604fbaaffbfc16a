package runtime

import (
	"cmp"
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/anesplit/anesplit/internal/kernel"
)

func randomLogits(seed uint64, n int, spread float64) []uint16 {
	random, logits := rand.New(rand.NewPCG(seed, 0)), make([]uint16, n)
	for i := range logits {
		logits[i] = kernel.Half(float32(random.NormFloat64() * spread))
	}
	return logits
}

// textbook returns each token's probability, by sorting.
func textbook(s Sampling, logits []uint16) []float64 {
	value := func(id int) float64 { return float64(kernel.Float(logits[id])) }
	order := make([]int, len(logits))
	for i := range order {
		order[i] = i
	}
	slices.SortStableFunc(order, func(a, b int) int { return cmp.Compare(value(b), value(a)) })
	if s.TopK > 0 {
		order = order[:min(s.TopK, len(order))]
	}
	weight := func(id int) float64 { return math.Exp((value(id) - value(order[0])) / s.Temperature) }
	total, kept, p := 0.0, 0.0, make([]float64, len(logits))
	for _, id := range order {
		total += weight(id)
	}
	for _, id := range order {
		if s.TopP > 0 && kept >= s.TopP*total {
			break
		}
		p[id] = weight(id)
		kept += p[id]
	}
	for id := range p {
		p[id] /= kept
	}
	return p
}

func TestSamplerDrawsFromTheTextbookDistribution(t *testing.T) {
	logits := randomLogits(1, 24, 1.5)
	logits = append(logits, logits...) // ties, which the filters must cut through
	const draws = 2000
	for _, s := range []Sampling{
		{Temperature: 1}, {Temperature: 0.3}, {Temperature: 2, TopK: 5}, {Temperature: 1, TopK: 1000},
		{Temperature: 1, TopP: 0.6}, {Temperature: 0.8, TopK: 9, TopP: 0.9}, {Temperature: 1, TopP: 1e-9},
		{Temperature: 1e-300},
	} {
		sampler, seen := newSampler(s, 0), make([]float64, len(logits))
		for range draws {
			seen[sampler.sample(logits)]++
		}
		for id, p := range textbook(s, logits) {
			if allowed := 5 * math.Sqrt(draws*p*(1-p)); math.Abs(seen[id]-draws*p) > allowed+math.Ceil(p) {
				t.Errorf("%+v: token %d came %v times, want about %.1f", s, id, seen[id], draws*p)
			}
		}
	}
}

func TestRankOrdersEveryFiniteValue(t *testing.T) {
	previous := float32(math.Inf(1))
	for r := rank(0x7bff); r <= rank(0xfbff); r++ {
		value := kernel.Float(rank(r))
		if rank(rank(r)) != r || !(value <= previous) {
			t.Fatalf("rank %d holds %v, after %v", r, value, previous)
		}
		previous = value
	}
	if previous != -kernel.MaxHalf {
		t.Errorf("the last value is %v", previous)
	}
}

func TestSamplingRefusesValuesOutOfRange(t *testing.T) {
	for _, s := range []Sampling{
		{Temperature: -1}, {Temperature: math.NaN()}, {Temperature: math.Inf(1)},
		{TopK: -1}, {TopP: 1.5}, {TopP: -0.1}, {TopP: math.NaN()},
	} {
		if s.Validate() == nil {
			t.Errorf("%+v was accepted", s)
		}
	}
}

func BenchmarkSample(b *testing.B) {
	logits, sampler := randomLogits(1, 262144, 3), newSampler(Sampling{Temperature: 1, TopP: 0.95}, 0)
	b.ReportAllocs()
	for b.Loop() {
		sampler.sample(logits)
	}
}
