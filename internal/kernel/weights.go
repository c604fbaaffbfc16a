package kernel

// Weights is a [Rows, Cols] matrix as Core ML stores it: palettized, or dense fp16.
type Weights struct {
	Rows, Cols int
	// Bits is 1, 2, 3, 4, 6 or 8 for a palette, and 16 for dense fp16.
	Bits int
	// Data holds the fp16 values, or the indices as one bit stream, least
	// significant bit first, with no padding between rows.
	Data []byte
	// Tables holds 1<<Bits fp16 entries for every GroupSize rows.
	Tables    []uint16
	GroupSize int
}

// Widen decompresses count rows, from row first on, into dst [count, Cols].
func (w *Weights) Widen(dst []float32, first, count int) {
	if w.Bits == 16 {
		HalfToFloat(dst[:count*w.Cols], Uint16s(w.Data)[first*w.Cols:])
		return
	}
	for r := range count {
		table := w.Tables[(first+r)/w.GroupSize<<w.Bits:]
		for c := range w.Cols {
			bit := ((first+r)*w.Cols + c) * w.Bits
			v := int(w.Data[bit/8])
			if bit%8+w.Bits > 8 {
				v |= int(w.Data[bit/8+1]) << 8
			}
			dst[r*w.Cols+c] = Float(table[v>>(bit%8)&(1<<w.Bits-1)])
		}
	}
}

// MatVec sets y [Rows] = w * x [Cols], accumulating in float32.
func (w *Weights) MatVec(threads int, y, x []float32) {
	w.MatMul(threads, Dense(y, 1, w.Rows), Dense(x, 1, w.Cols))
}

// MatMul applies w to each row of x: y [n, Rows] = x [n, Cols] * transpose(w).
// For channels-first data, pass Dense(data, channels, n).T().
func (w *Weights) MatMul(threads int, y, x Matrix) {
	row := make([]float32, w.Cols)
	for r := range w.Rows {
		w.Widen(row, r, 1)
		Gemm(1, y.Block(0, r, y.Rows, 1), x, Dense(row, w.Cols, 1), 1, false)
	}
}
