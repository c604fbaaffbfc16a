package mil

import (
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
)

// A DType is an element type. The numbers are those of the file format.
type DType int

// The element types.
const (
	Opaque DType = 0 // a list, tuple or dictionary in another tool's program
	Bool   DType = 1
	String DType = 2
	FP16   DType = 10
	FP32   DType = 11
	Int8   DType = 21
	Int16  DType = 22
	Int32  DType = 23
	Int4   DType = 25
	Uint8  DType = 31
	Uint16 DType = 32
	Uint32 DType = 33
	Uint4  DType = 35
	Uint2  DType = 36
	Uint1  DType = 37
	Uint6  DType = 38
	Uint3  DType = 39
)

var dtypes = [...]struct {
	name string
	bits int
}{
	Opaque: {"opaque", 0}, Bool: {"bool", 8}, String: {"string", 0}, FP16: {"fp16", 16}, FP32: {"fp32", 32},
	Int4: {"int4", 4}, Int8: {"int8", 8}, Int16: {"int16", 16}, Int32: {"int32", 32},
	Uint1: {"uint1", 1}, Uint2: {"uint2", 2}, Uint3: {"uint3", 3}, Uint4: {"uint4", 4}, Uint6: {"uint6", 6},
	Uint8: {"uint8", 8}, Uint16: {"uint16", 16}, Uint32: {"uint32", 32},
}

// IndexType returns the type of palette indices of the given width, or
// [Opaque] if Core ML has none.
func IndexType(bits int) DType {
	return map[int]DType{1: Uint1, 2: Uint2, 3: Uint3, 4: Uint4, 6: Uint6, 8: Uint8}[bits]
}

func (d DType) named() bool { return d >= 0 && int(d) < len(dtypes) && dtypes[d].name != "" }

// String returns the type's name in MIL text.
func (d DType) String() string {
	if !d.named() {
		return fmt.Sprintf("dtype%d", int(d))
	}
	return dtypes[d].name
}

// Bits returns the width of an element in [Tensor.Data]. It is 0 for strings
// and for types that this package does not know.
func (d DType) Bits() int {
	if !d.named() {
		return 0
	}
	return dtypes[d].bits
}

// IsFloat reports whether d is fp16 or fp32.
func (d DType) IsFloat() bool { return d == FP16 || d == FP32 }

// IsInt reports whether d is a signed or unsigned integer.
func (d DType) IsInt() bool { return d >= Int8 && d.named() }

// Unknown is the size of an axis that is not fixed until the model runs.
// Such a program can be read and printed, but does not pass [Check].
const Unknown = -1

// MaxElements bounds the size of a tensor, so that arithmetic on a valid
// shape cannot overflow.
const MaxElements = 1 << 40

// A Type is the element type and shape of a tensor. A scalar has no axes.
type Type struct {
	DType DType
	Shape []int
	State bool // a buffer of this type that persists between predictions
}

// TensorType returns the type of a tensor.
func TensorType(dtype DType, shape ...int) Type {
	return Type{DType: dtype, Shape: slices.Clone(shape)}
}

// Rank returns the number of axes.
func (t Type) Rank() int { return len(t.Shape) }

// Elements returns the number of elements, or -1 if an axis is [Unknown] or
// the count exceeds [MaxElements].
func (t Type) Elements() int {
	n, empty := 1, false
	for _, size := range t.Shape {
		switch {
		case size == 0:
			empty = true
		case size < 0 || size > math.MaxInt32 || n > MaxElements/size:
			return -1
		default:
			n *= size
		}
	}
	if empty {
		return 0
	}
	return n
}

// Bytes returns the size of the packed elements, or -1 where [Type.Elements]
// does.
func (t Type) Bytes() int64 {
	n := t.Elements()
	if n < 0 {
		return -1
	}
	return (int64(n)*int64(t.DType.Bits()) + 7) / 8
}

// Equal reports whether the two types are the same.
func (t Type) Equal(u Type) bool {
	return t.DType == u.DType && t.State == u.State && slices.Equal(t.Shape, u.Shape)
}

// String returns the type as in MIL text, such as "tensor<fp16, [1, 8]>".
func (t Type) String() string {
	text := t.DType.String()
	if t.Rank() > 0 {
		sizes := make([]string, t.Rank())
		for i, size := range t.Shape {
			sizes[i] = strconv.Itoa(size)
			if size == Unknown {
				sizes[i] = "?"
			}
		}
		text = "tensor<" + text + ", [" + strings.Join(sizes, ", ") + "]>"
	}
	if t.State {
		return "state<" + text + ">"
	}
	return text
}
