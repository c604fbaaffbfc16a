package kernel

// operand is a factor of a matrix product in any storage: float32 in Data,
// fp16 in halves, or a palette. Strides count elements. Only float32 may have
// neither stride equal to 1.
type operand struct {
	Matrix
	halves  []uint16
	palette Weights // in use if Bits is not 0
}

func (o operand) transposed() operand {
	o.Matrix = o.T()
	return o
}

func (o *operand) isFloat() bool { return o.halves == nil && o.palette.Bits == 0 }

// read widens the elements that are stored from offset on.
func (o *operand) read(dst []float32, offset int, d *decoder) {
	switch {
	case o.halves != nil:
		HalfToFloat(dst, o.halves[offset:])
	case o.palette.Bits != 0:
		d.widen(dst, &o.palette, offset)
	default:
		copy(dst, o.Data[offset:])
	}
}

// load fills the row-major dst, of at most depthBlock rows, from the block of o at (row, col).
func (o *operand) load(dst Matrix, row, col int, s *gemmScratch) {
	offset := row*o.RowStride + col*o.ColStride
	switch {
	case o.isFloat():
		Copy(dst, o.Block(row, col, dst.Rows, dst.Cols))
	case o.ColStride == 1:
		for i := range dst.Rows {
			o.read(dst.Row(i), offset+i*o.RowStride, &s.decoder)
		}
	default:
		for j := 0; j < dst.Cols; j += lanes {
			columns := Dense(s.columns[:], min(lanes, dst.Cols-j), dst.Rows)
			for i := range columns.Rows {
				o.read(columns.Row(i), offset+(j+i)*o.ColStride, &s.decoder)
			}
			transpose(dst.Block(0, j, dst.Rows, columns.Rows), columns.T())
		}
	}
}
