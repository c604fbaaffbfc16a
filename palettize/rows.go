package palettize

import (
	"math"

	"github.com/anesplit/anesplit/internal/kernel"
)

// Int8Row quantizes one row of an embedding table to dst, a signed byte for each
// weight. It returns the row's largest magnitude as fp16; a weight is about
// int8(dst[i]) * scale / 127. The arithmetic is that of CoreML-LLM's bundles:
// float32, from the rounded scale, ties to even. A weight that fp16 cannot hold
// gives a [*RangeError].
func Int8Row(dst []byte, row []float32) (scale uint16, err error) {
	const least = 1e-8
	peak := peakBits(row)
	if peak >= overflowBits {
		return 0, findOverflow(row, 0, len(row))
	}
	scale = kernel.Half(max(math.Float32frombits(peak), least))
	roundInt8(dst[:len(row)], row, 127/max(kernel.Float(scale), least))
	return scale, nil
}

func roundInt8Go(dst []byte, values []float32, factor float32) {
	const shifter = 3 << 22 // adding it leaves the rounded integer in the low bits
	dst = dst[:len(values)]
	for i, v := range values {
		rounded := int32(math.Float32bits(float32(v*factor)+shifter) - math.Float32bits(shifter))
		dst[i] = byte(min(max(rounded, -127), 127))
	}
}
