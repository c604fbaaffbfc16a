package kernel

import "math"

// Exp sets dst = e^x. Here and in the other activations, dst may be x.
func Exp(dst, x []float32) { exponential.apply(dst, x) }

// Tanh sets dst = tanh(x).
func Tanh(dst, x []float32) { hyperbolic.apply(dst, x) }

// GELU sets dst to the tanh approximation of GELU(x), PyTorch's gelu_pytorch_tanh.
func GELU(dst, x []float32) { gelu.apply(dst, x) }

// SiLU sets dst = x * sigmoid(x).
func SiLU(dst, x []float32) { silu.apply(dst, x) }

type activation int

const (
	exponential activation = iota
	hyperbolic
	gelu
	silu
)

// GELU is x / (1 + exp(geluLinear*x + geluCubic*x^3)), since (1+tanh(u))/2 = sigmoid(2u).
const (
	geluLinear = -2 * math.Sqrt2 / math.SqrtPi
	geluCubic  = geluLinear * 0.044715
)

// expConstants feeds the assembly, which writes e^x as 2^n * e^r with |r| <= ln(2)/2.
type expConstants struct {
	low, high       float32 // e^x is 0 below and infinite above
	log2e           float32
	ln2High, ln2Low float32    // ln2High is short, so that n*ln2High is exact
	taylor          [6]float32 // of (e^r - 1 - r) / r^2, highest power first
	one             float32
	saturated       float32 // tanh(saturated/2) rounds to 1
}

var expTable = expConstants{
	low: -110, high: 89, log2e: math.Log2E, ln2High: 355.0 / 512, ln2Low: math.Ln2 - 355.0/512,
	taylor: [6]float32{1.0 / 5040, 1.0 / 720, 1.0 / 120, 1.0 / 24, 1.0 / 6, 1.0 / 2}, one: 1, saturated: 20,
}

func (f activation) apply(dst, x []float32) {
	x = prefix(x, len(dst))
	if level == plain {
		for i, v := range x {
			dst[i] = float32(f.exact(float64(v)))
		}
		return
	}
	n := simdPart(len(x), lanes)
	if n > 0 {
		f.simd(&dst[0], &x[0], n)
	}
	if n < len(x) { // through the same code, so that a result does not depend on its position
		var tail [lanes]float32
		copy(tail[:], x[n:])
		f.simd(&tail[0], &tail[0], lanes)
		copy(dst[n:], tail[:])
	}
}

func (f activation) exact(x float64) float64 {
	switch f {
	case exponential:
		return math.Exp(x)
	case hyperbolic:
		return math.Tanh(x)
	case gelu:
		return x / (1 + math.Exp(geluLinear*x+geluCubic*x*x*x))
	default:
		return x / (1 + math.Exp(-x))
	}
}

func (f activation) simd(dst, x *float32, n int) {
	switch f {
	case exponential:
		expSIMD(dst, x, n, &expTable)
	case hyperbolic:
		tanhSIMD(dst, x, n, &expTable)
	case gelu:
		gateSIMD(dst, x, n, &expTable, geluLinear, geluCubic)
	case silu:
		gateSIMD(dst, x, n, &expTable, -1, 0)
	}
}
