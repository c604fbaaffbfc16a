package kernel

import "golang.org/x/sys/cpu"

func detect() instructionSet {
	switch x := &cpu.X86; {
	case !x.HasAVX2 || !x.HasFMA || !hasF16C():
		return plain
	case x.HasAVX512F && x.HasAVX512BW && x.HasAVX512VBMI:
		return avx512
	}
	return simd
}

// hasF16C asks CPUID for the one feature that package cpu does not report.
func hasF16C() bool

// The SIMD kernels of the same names jump to these at level avx512.
var _ = [...]any{tileAVX512, dotNibblesAVX512, lookupAVX512} // Go never calls them

//go:noescape
func tileAVX512(c *float32, stride int, a, b *float32, depth int, alpha float32, accumulate bool)

//go:noescape
func dotNibblesAVX512(y *float32, data *byte, x *float32, tables *uint16, rows, cols, left, group int)

//go:noescape
func lookupAVX512(dst *uint16, data *byte, n int, table *planes, u *unpacker)
