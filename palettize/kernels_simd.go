//go:build amd64 || arm64

package palettize

import (
	"runtime"

	"golang.org/x/sys/cpu"
)

// The kernels use AVX2, or NEON, which every arm64 CPU has.
var accelerated = cpu.X86.HasAVX2 || runtime.GOARCH == "arm64"

// whole returns how many of n elements a kernel that takes step at a time can do.
func whole(n, step int) int {
	if !accelerated {
		return 0
	}
	return n - n%step
}

func keysFast(dst []uint32, values []float32, r ruler) (done int, peak uint32) {
	if done = whole(len(values), 8); done > 0 {
		peak = keysSIMD(&dst[0], &values[0], done, r.knee, r.shift)
	}
	return done, peak
}

func tallyFast(tallies *[bins]uint64, keys []uint32) (done int) {
	if done = whole(len(keys), 8); done > 0 {
		tallyUnrolled(tallies, &keys[0], done, tallyUnit)
	}
	return done
}

func nearestFast(dst []uint8, values []float32, tree *[16]float32) (done int) {
	if done = whole(len(values), 32); done > 0 {
		nearestSIMD(&dst[0], &values[0], done, tree)
	}
	return done
}

func packFast(dst []byte, indices []uint8, bits int) (done int) {
	if bits != 4 {
		return 0
	}
	if done = whole(len(indices), 64); done > 0 {
		pack4SIMD(&dst[0], &indices[0], done)
	}
	return done
}

func roundInt8Fast(dst []byte, values []float32, factor float32) (done int) {
	if done = whole(len(values), 32); done > 0 {
		roundInt8SIMD(&dst[0], &values[0], done, factor)
	}
	return done
}

func extremesFast(dst, values []float32) (done int) {
	if done = whole(len(values), ScaleGroup); done > 0 {
		extremesSIMD(&dst[0], &values[0], done)
	}
	return done
}

func roundGroupsFast(dst []uint8, values, factors []float32, zero int32) (done int) {
	if done = whole(len(values), ScaleGroup); done > 0 {
		roundGroupsSIMD(&dst[0], &values[0], done, &factors[0], zero)
	}
	return done
}

//go:noescape
func keysSIMD(dst *uint32, values *float32, n int, knee float32, shift uint32) (peak uint32)

// tallyUnrolled is scalar. It loads keys ahead of the stores, which the CPU cannot
// know are elsewhere, and takes half the instructions of compiled code.
//
//go:noescape
func tallyUnrolled(tallies *[bins]uint64, keys *uint32, n int, unit uint64)

//go:noescape
func nearestSIMD(dst *uint8, values *float32, n int, tree *[16]float32)

//go:noescape
func pack4SIMD(dst, indices *uint8, n int)

//go:noescape
func roundInt8SIMD(dst *byte, values *float32, n int, factor float32)

//go:noescape
func extremesSIMD(dst, values *float32, n int)

//go:noescape
func roundGroupsSIMD(dst *uint8, values *float32, n int, factors *float32, zero int32)
