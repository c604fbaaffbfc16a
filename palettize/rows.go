package palettize

import (
	"math"
	"slices"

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
	dst = dst[:len(values)]
	for i, v := range values {
		dst[i] = byte(min(max(roundProduct(v, factor), -127), 127))
	}
}

// roundProduct rounds a product below 2^22 to an integer, ties to even.
func roundProduct(a, b float32) int32 {
	const shifter = 3 << 22 // adding it leaves the integer in the low bits
	return int32(math.Float32bits(float32(a*b)+shifter) - math.Float32bits(shifter))
}

// ScaleGroup is the number of consecutive weights that share a scale in [ScaledRow].
const ScaleGroup = 32

// ScaledRow quantizes one row of an embedding table to integers q of 2 to 7 bits,
// packed into dst as by [Pack]. Each [ScaleGroup] of weights, the last perhaps
// shorter, gets an fp16 scale, and a weight is about (q - 2^(bits-1)) * scale.
// The scale's sign turns the longer end of that range toward the largest weight.
// A weight that fp16 cannot hold gives a [*RangeError].
func ScaledRow(dst []byte, scales []uint16, row []float32, bits int) error {
	if bits < 2 || bits > 7 {
		return invalid("%d bits, want 2 to 7", bits)
	}
	if err := CheckRange(row, len(row)); err != nil {
		return err
	}
	zero := int32(1) << (bits - 1)
	var levels [stripe]uint8
	var buffer [stripe / ScaleGroup]float32
	for values := range slices.Chunk(row, stripe) {
		factors := buffer[:(len(values)+ScaleGroup-1)/ScaleGroup]
		findExtremes(factors, values)
		kernel.Scale(factors, factors, -1/float32(zero))
		kernel.FloatToHalf(scales[:len(factors)], factors)
		kernel.HalfToFloat(factors, scales)
		for g, scale := range factors {
			if scale != 0 {
				factors[g] = 1 / scale
			}
		}
		roundGroups(levels[:len(values)], values, factors, zero)
		Pack(dst, levels[:len(values)], bits)
		dst, scales = dst[PackedSize(len(values), bits):], scales[len(factors):]
	}
	return nil
}

func extremesGo(dst, values []float32) {
	for g := range dst {
		// Rotated, the patterns compare by magnitude, and by sign on a tie.
		var most uint32
		for _, v := range values[g*ScaleGroup : min((g+1)*ScaleGroup, len(values))] {
			pattern := math.Float32bits(v)
			most = max(most, pattern<<1|pattern>>31)
		}
		dst[g] = math.Float32frombits(most>>1 | most<<31)
	}
}

func roundGroupsGo(dst []uint8, values, factors []float32, zero int32) {
	dst = dst[:len(values)]
	for i, v := range values {
		dst[i] = uint8(min(max(roundProduct(v, factors[i/ScaleGroup])+zero, 0), 2*zero-1))
	}
}

// NormalizeRow divides a row by its Euclidean length, as nearly as a normal fp16
// number gives it, and returns that divisor. Rows of one size share a table better,
// and their products with a vector never exceed its length. The caller multiplies
// the products by the divisors.
func NormalizeRow(row []float32) (scale uint16) {
	const leastNormal = 0x1p-14
	var squares [4]float64 // four sums run faster than one, and their order is fixed
	for i, v := range row {
		squares[i%4] += float64(float64(v) * float64(v))
	}
	length := math.Sqrt(squares[0] + squares[1] + squares[2] + squares[3])
	scale = kernel.Half(float32(min(max(length, leastNormal), kernel.MaxHalf)))
	kernel.Scale(row, row, 1/kernel.Float(scale))
	return scale
}
