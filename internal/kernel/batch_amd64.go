package kernel

// y [quad, rows], with rows stride apart, = x [quad, cols] * transpose(4-bit data [rows, cols]),
// all with one table. x and cols are as for dotNibblesSIMD, and rows is a multiple of quad.
//
//go:noescape
func dotNibbleQuadsAVX512(y *float32, stride int, data *byte, x *float32, table *uint16, rows, cols int)
