package safetensors

import (
	"strings"

	upstream "github.com/nlpodyssey/safetensors"

	"github.com/anesplit/anesplit/internal/kernel"
)

// DType is an element type, spelled as in a file's header: "BF16", "I64", "F8_E4M3".
type DType string

// The types that [Tensor.ReadRows] widens to float32.
const (
	BF16 DType = "BF16"
	F16  DType = "F16"
	F32  DType = "F32"
)

// Size returns the bytes of one element. It is 0 for a type that is unknown or
// narrower than a byte; such a tensor is listed, but cannot be read.
func (d DType) Size() int {
	if known, err := upstream.ParseDType(string(d)); err == nil {
		return int(known.Size())
	}
	if strings.HasPrefix(string(d), "F8_") {
		return 1
	}
	return 0
}

// IsFloat reports whether d is BF16, F16 or F32.
func (d DType) IsFloat() bool { return d == BF16 || d == F16 || d == F32 }

// widen converts len(dst) little-endian values of a float type.
func (d DType) widen(dst []float32, src []byte) {
	switch d {
	case BF16:
		kernel.BFloatToFloat(dst, kernel.Uint16s(src))
	case F16:
		kernel.HalfToFloat(dst, kernel.Uint16s(src))
	default:
		copy(kernel.Bytes(dst), src)
	}
}
