package kernel

// Gemm sets c = alpha * a * b, or adds that to c if accumulate is set.
// a is [m, k], b is [k, n] and c is [m, n], each with any strides; c must not
// overlap the others. threads is as for [For].
func Gemm(threads int, c, a, b Matrix, alpha float32, accumulate bool) {
	if a.Rows != c.Rows || b.Cols != c.Cols || a.Cols != b.Rows {
		panic("kernel: matrix shapes do not match")
	}
	For(threads, c.Rows, func(_, i int) {
		for j := range c.Cols {
			var sum float32
			for k := range a.Cols {
				sum += *a.at(i, k) * *b.at(k, j)
			}
			if sum *= alpha; accumulate {
				sum += *c.at(i, j)
			}
			*c.at(i, j) = sum
		}
	})
}
