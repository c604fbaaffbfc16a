package kernel

import "math"

// Exp sets dst = e^x. Here and in the other activations, dst may be x.
func Exp(dst, x []float32) { apply(dst, x, math.Exp) }

// Tanh sets dst = tanh(x).
func Tanh(dst, x []float32) { apply(dst, x, math.Tanh) }

// GELU sets dst to the tanh approximation of GELU(x), PyTorch's gelu_pytorch_tanh.
func GELU(dst, x []float32) { apply(dst, x, gelu) }

// SiLU sets dst = x * sigmoid(x).
func SiLU(dst, x []float32) { apply(dst, x, silu) }

func apply(dst, x []float32, f func(float64) float64) {
	for i, v := range x[:len(dst)] {
		dst[i] = float32(f(float64(v)))
	}
}

func gelu(x float64) float64 {
	return x / (1 + math.Exp(-2*math.Sqrt(2/math.Pi)*(x+0.044715*x*x*x)))
}

func silu(x float64) float64 { return x / (1 + math.Exp(-x)) }
