package palettize

import (
	"fmt"
	"math/rand/v2"
	"testing"

	"github.com/anesplit/anesplit/internal/kernel"
)

// The shape of an MLP weight of Gemma 4 E2B.
const benchRows, benchCols = 6144, 1536

// benchWeights returns heavy-tailed weights in each type.
func benchWeights() (values []float32, bf16, fp16 []uint16) {
	r := rand.New(rand.NewPCG(1, 2))
	values = make([]float32, benchRows*benchCols)
	bf16, fp16 = make([]uint16, len(values)), make([]uint16, len(values))
	for i := range values {
		values[i] = float32(0.02 * student(r, 5))
		bf16[i] = toBFloat(values[i])
	}
	kernel.FloatToHalf(fp16, values)
	return values, bf16, fp16
}

func reportPerWeight(b *testing.B, weights int) {
	b.ReportMetric(float64(b.Elapsed().Nanoseconds())/float64(b.N*weights), "ns/weight")
}

func BenchmarkFit(b *testing.B) {
	values, bf16, fp16 := benchWeights()
	run := func(name string, m Matrix, opts Options) {
		b.Run(name, func(b *testing.B) {
			var p Palette
			for b.Loop() {
				if err := p.Fit(m, opts); err != nil {
					b.Fatal(err)
				}
			}
			reportPerWeight(b, len(values))
		})
	}
	run("bf16", BFloat16(bf16, benchCols), Options{Bits: 4, GroupSize: 32})
	run("fp16", Float16(fp16, benchCols), Options{Bits: 4, GroupSize: 32})
	for _, bits := range []int{2, 3, 4, 6, 8} {
		run(fmt.Sprintf("fp32/%dbit", bits), Float32(values, benchCols), Options{Bits: bits, GroupSize: 32})
	}
	importance := make([]float32, benchCols)
	for i := range importance {
		importance[i] = float32(1 + i%7)
	}
	run("importance", Float32(values, benchCols), Options{Bits: 4, GroupSize: 32, Importance: importance})
}
