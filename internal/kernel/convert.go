package kernel

import "math"

// MaxHalf is the largest finite fp16 value.
const MaxHalf = 65504

const (
	signBit     = 1 << 31
	floatInf    = 0xff << 23
	halfInf     = 0x7c00
	halfQuiet   = 0x0200
	rebias      = (127 - 15) << 23 // float32's exponent bias less fp16's
	halfNormal  = (127 - 14) << 23 // 2^-14, the smallest normal fp16
	halfTooWide = (127 + 16) << 23 // 2^16
)

// Half rounds x to the nearest fp16, ties to even. From 65520 on that is infinity.
func Half(x float32) uint16 {
	bits := math.Float32bits(x)
	sign, abs := uint16(bits>>16)&0x8000, bits&^signBit
	switch {
	case abs > floatInf:
		return sign | halfInf | halfQuiet | uint16(abs>>13)&0x3ff
	case abs >= halfTooWide:
		return sign | halfInf
	case abs < halfNormal:
		// Beside 0.5, a float32's last place is 2^-24, fp16's subnormal step.
		return sign | uint16(math.Float32bits(math.Float32frombits(abs)+0.5))
	}
	return sign | uint16((abs-rebias+0xfff+abs>>13&1)>>13)
}

// Float widens an fp16, exactly.
func Float(h uint16) float32 {
	sign, abs := uint32(h&0x8000)<<16, uint32(h&0x7fff)
	switch {
	case abs > halfInf:
		return math.Float32frombits(sign | floatInf | (abs|halfQuiet)<<13)
	case abs == halfInf:
		return math.Float32frombits(sign | floatInf)
	case abs < 0x400:
		return math.Float32frombits(sign | math.Float32bits(float32(abs)*0x1p-24))
	}
	return math.Float32frombits(sign | (abs<<13 + rebias))
}

// BFloat widens a bf16, exactly.
func BFloat(b uint16) float32 { return math.Float32frombits(uint32(b) << 16) }

// Round returns the fp16 value nearest to x.
func Round(x float32) float32 { return Float(Half(x)) }

// HalfToFloat fills dst with the widened fp16 values of src.
func HalfToFloat(dst []float32, src []uint16) {
	src = prefix(src, len(dst))
	n := simdPart(len(dst), lanes)
	if n > 0 {
		halfToFloatSIMD(&dst[0], &src[0], n)
	}
	for i := n; i < len(dst); i++ {
		dst[i] = Float(src[i])
	}
}

// FloatToHalf fills dst with the values of src, rounded as by [Half].
func FloatToHalf(dst []uint16, src []float32) {
	src = prefix(src, len(dst))
	n := simdPart(len(dst), lanes)
	if n > 0 {
		floatToHalfSIMD(&dst[0], &src[0], n)
	}
	for i := n; i < len(dst); i++ {
		dst[i] = Half(src[i])
	}
}

// BFloatToFloat fills dst with the widened bf16 values of src.
func BFloatToFloat(dst []float32, src []uint16) {
	src = prefix(src, len(dst))
	n := simdPart(len(dst), lanes)
	if n > 0 {
		bfloatToFloatSIMD(&dst[0], &src[0], n)
	}
	for i := n; i < len(dst); i++ {
		dst[i] = BFloat(src[i])
	}
}

// RoundHalf rounds every value of x to fp16, in place.
func RoundHalf(x []float32) {
	n := simdPart(len(x), lanes)
	if n > 0 {
		roundHalfSIMD(&x[0], n)
	}
	for i := n; i < len(x); i++ {
		x[i] = Round(x[i])
	}
}
