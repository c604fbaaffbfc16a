package interp

import (
	"math"

	"github.com/anesplit/anesplit/internal/kernel"
	"github.com/anesplit/anesplit/mil"
)

var arithmeticOps = map[string]kernel.Op{"add": opAdd, "sub": opSub, "mul": opMul, "real_div": opDiv}

var binaryFunctions = map[string]func(x, y float32) float32{
	"pow":           power,
	"maximum":       func(x, y float32) float32 { return max(x, y) },
	"minimum":       func(x, y float32) float32 { return min(x, y) },
	"equal":         func(x, y float32) float32 { return truth(x == y) },
	"not_equal":     func(x, y float32) float32 { return truth(x != y) },
	"greater":       func(x, y float32) float32 { return truth(x > y) },
	"greater_equal": func(x, y float32) float32 { return truth(x >= y) },
	"less":          func(x, y float32) float32 { return truth(x < y) },
	"less_equal":    func(x, y float32) float32 { return truth(x <= y) },
}

func power(x, y float32) float32 {
	if y == 2 {
		return x * x
	}
	return float32(math.Pow(float64(x), float64(y)))
}

// elementwise translates the ops that work element by element.
func (g *graph) elementwise(op *mil.Op, out mil.Type) *node {
	if code, ok := arithmeticOps[op.Kind]; ok {
		return g.arithmetic(code, out.DType, out.Shape, g.arg("x"), g.arg("y"))
	}
	if f := binaryFunctions[op.Kind]; f != nil {
		return g.add(mapping{op.Kind, pairwise(f)}, out.DType, out.Shape, g.arg("x"), g.arg("y"))
	}
	if f := unaryFunction(op); f != nil {
		apply := func(dst, x, _, _ []float32) { f(dst, x) }
		return g.add(mapping{op.Kind, apply}, out.DType, out.Shape, g.arg("x"))
	}
	if op.Kind == "select" {
		return g.add(mapping{op.Kind, choose}, out.DType, out.Shape, g.arg("cond"), g.arg("a"), g.arg("b"))
	}
	return nil
}

func pairwise(f func(x, y float32) float32) mapFunc {
	return func(dst, x, y, _ []float32) {
		for i := range dst {
			dst[i] = f(x[i], y[i])
		}
	}
}

func choose(dst, cond, a, b []float32) {
	for i := range dst {
		if dst[i] = b[i]; cond[i] != 0 {
			dst[i] = a[i]
		}
	}
}

var fastFunctions = map[string]func(dst, x []float32){
	"exp":    kernel.Exp,
	"tanh":   kernel.Tanh,
	"silu":   kernel.SiLU,
	"square": func(dst, x []float32) { kernel.Mul(dst, x, x) },
	"cast":   func(dst, x []float32) { copy(dst, x) },
}

var scalarFunctions = map[string]func(float64) float64{
	"abs": math.Abs, "sqrt": math.Sqrt, "exp2": math.Exp2, "erf": math.Erf, "sin": math.Sin, "cos": math.Cos,
	"sigmoid": sigmoid,
	"relu":    func(x float64) float64 { return max(x, 0) },
}

func sigmoid(x float64) float64 { return 1 / (1 + math.Exp(-x)) }

// unaryFunction returns the function of an op with one operand, or nil.
func unaryFunction(op *mil.Op) func(dst, x []float32) {
	if f := fastFunctions[op.Kind]; f != nil {
		return f
	}
	if op.Kind == "gelu" && op.Text("mode") == "TANH_APPROXIMATION" {
		return kernel.GELU
	}
	f := scalarFunction(op)
	if f == nil {
		return nil
	}
	return func(dst, x []float32) {
		for i := range dst {
			dst[i] = float32(f(float64(x[i])))
		}
	}
}

func scalarFunction(op *mil.Op) func(float64) float64 {
	epsilon := float64(op.Float("epsilon"))
	switch op.Kind {
	case "rsqrt":
		return func(x float64) float64 { return 1 / math.Sqrt(x+epsilon) }
	case "inverse":
		return func(x float64) float64 { return 1 / (x + epsilon) }
	case "log":
		return func(x float64) float64 { return math.Log(x + epsilon) }
	case "clip":
		low, high := float64(op.Float("alpha")), float64(op.Float("beta"))
		return func(x float64) float64 { return min(max(x, low), high) }
	case "gelu":
		if op.Text("mode") == "EXACT" {
			return func(x float64) float64 { return x / 2 * math.Erfc(-x/math.Sqrt2) }
		}
		return func(x float64) float64 { return x * sigmoid(1.702*x) }
	}
	return scalarFunctions[op.Kind]
}
