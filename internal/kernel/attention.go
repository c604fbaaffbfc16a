package kernel

// HalfMatrix is a row-major view of fp16 values, such as a K or V cache:
// element (i, j) is Data[i*Stride+j].
type HalfMatrix struct {
	Data               []uint16
	Rows, Cols, Stride int
}

// DotRows sets scores [n, k.Rows] = q [n, k.Cols] * transpose(k): n queries
// (heads, positions or both) against the same keys.
func DotRows(threads int, scores, q Matrix, k HalfMatrix) {
	Gemm(threads, scores, q, k.widen().T(), 1, false)
}

// AxpyRows sets out [n, v.Cols] = p [n, v.Rows] * v: n weighted sums of the same values.
func AxpyRows(threads int, out, p Matrix, v HalfMatrix) {
	Gemm(threads, out, p, v.widen(), 1, false)
}

func (h HalfMatrix) widen() Matrix {
	m := Dense(make([]float32, h.Rows*h.Cols), h.Rows, h.Cols)
	for i := range h.Rows {
		HalfToFloat(m.Row(i), h.Data[i*h.Stride:])
	}
	return m
}
