package kernel

import "math"

// Op is an arithmetic operation of [Elementwise].
type Op int

// The operations of [Elementwise].
const (
	OpAdd Op = iota
	OpSub
	OpMul
	OpDiv
)

// Elementwise sets dst[i] = a[i] op b[i], rounded to fp16 if half is set.
// An operand of length 1 is broadcast. dst may be a or b.
func Elementwise(op Op, dst, a, b []float32, half bool) {
	for i := range dst {
		x, y := a[min(i, len(a)-1)], b[min(i, len(b)-1)]
		switch op {
		case OpAdd:
			x += y
		case OpSub:
			x -= y
		case OpMul:
			x *= y
		case OpDiv:
			x /= y
		}
		if half {
			x = Round(x)
		}
		dst[i] = x
	}
}

// Add sets dst = a + b.
func Add(dst, a, b []float32) { Elementwise(OpAdd, dst, a, b, false) }

// Sub sets dst = a - b.
func Sub(dst, a, b []float32) { Elementwise(OpSub, dst, a, b, false) }

// Mul sets dst = a * b.
func Mul(dst, a, b []float32) { Elementwise(OpMul, dst, a, b, false) }

// Div sets dst = a / b.
func Div(dst, a, b []float32) { Elementwise(OpDiv, dst, a, b, false) }

// Scale sets dst = a * s.
func Scale(dst, a []float32, s float32) { Elementwise(OpMul, dst, a, []float32{s}, false) }

// Axpy adds alpha * x to y.
func Axpy(y []float32, alpha float32, x []float32) {
	for i, v := range x[:len(y)] {
		y[i] += alpha * v
	}
}

// Dot returns the inner product of a and b.
func Dot(a, b []float32) (sum float32) {
	for i, v := range b[:len(a)] {
		sum += a[i] * v
	}
	return sum
}

// Sum adds up x.
func Sum(x []float32) (sum float32) {
	for _, v := range x {
		sum += v
	}
	return sum
}

// Max returns the largest value of x: NaN if there is one, -Inf if x is empty.
func Max(x []float32) float32 {
	top := float32(math.Inf(-1))
	for _, v := range x {
		top = max(top, v)
	}
	return top
}

// MaxAbs returns the largest magnitude in x: NaN if there is one, 0 if x is empty.
func MaxAbs(x []float32) float32 {
	var top uint32
	for _, v := range x {
		top = max(top, math.Float32bits(v)&^signBit)
	}
	return math.Float32frombits(top)
}

// MaxAbs16 is [MaxAbs] on fp16 or bf16 patterns, and returns a pattern.
func MaxAbs16(x []uint16) (top uint16) {
	for _, v := range x {
		top = max(top, v&0x7fff)
	}
	return top
}
