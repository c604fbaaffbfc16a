package kernel

// Matrix is a strided view of float32 values: element (i, j) is
// Data[i*RowStride+j*ColStride].
type Matrix struct {
	Data                 []float32
	Rows, Cols           int
	RowStride, ColStride int
}

// Dense views data as a row-major matrix.
func Dense(data []float32, rows, cols int) Matrix { return Strided(data, rows, cols, cols) }

// Strided views data as a row-major matrix whose rows start stride values apart.
func Strided(data []float32, rows, cols, stride int) Matrix {
	return Matrix{Data: data, Rows: rows, Cols: cols, RowStride: stride, ColStride: 1}
}

// T returns the transpose of m, on the same data.
func (m Matrix) T() Matrix {
	return Matrix{Data: m.Data, Rows: m.Cols, Cols: m.Rows, RowStride: m.ColStride, ColStride: m.RowStride}
}

// Block returns the rows x cols part of m that starts at (row, col), on the same data.
func (m Matrix) Block(row, col, rows, cols int) Matrix {
	if min(row, col, rows, cols) < 0 || row+rows > m.Rows || col+cols > m.Cols {
		panic("kernel: block outside its matrix")
	}
	m.Rows, m.Cols = rows, cols
	if rows > 0 && cols > 0 {
		m.Data = m.Data[row*m.RowStride+col*m.ColStride:]
	}
	return m
}

// Row returns row i of a matrix whose ColStride is 1.
func (m Matrix) Row(i int) []float32 { return m.Data[i*m.RowStride:][:m.Cols] }

func (m Matrix) at(i, j int) *float32 { return &m.Data[i*m.RowStride+j*m.ColStride] }
