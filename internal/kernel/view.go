package kernel

import "unsafe"

// Uint16s views little-endian bytes as fp16 or bf16 patterns, without copying.
// The bytes need not be aligned.
func Uint16s(b []byte) []uint16 { return view[uint16](b) }

// Float32s views little-endian bytes as float32, without copying.
// The bytes need not be aligned.
func Float32s(b []byte) []float32 { return view[float32](b) }

// Bytes views numbers as their little-endian bytes, without copying.
func Bytes[T uint16 | int32 | uint32 | float32](s []T) []byte { return view[byte](s) }

func view[To, From any](s []From) []To {
	var from From
	var to To
	n := len(s) * int(unsafe.Sizeof(from)) / int(unsafe.Sizeof(to))
	if n == 0 {
		return nil
	}
	return unsafe.Slice((*To)(unsafe.Pointer(&s[0])), n)
}

// prefix is s[:n], but panics if that reaches into spare capacity.
func prefix[T any](s []T, n int) []T { return s[:len(s):len(s)][:n] }
