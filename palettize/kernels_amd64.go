package palettize

import "golang.org/x/sys/cpu"

var accelerated = cpu.X86.HasAVX2

// whole returns how many of n elements a kernel that takes step at a time can do.
func whole(n, step int) int {
	if !accelerated {
		return 0
	}
	return n - n%step
}

func keysFast(dst []uint32, values []float32, r ruler) (done int, peak uint32) {
	if done = whole(len(values), 8); done > 0 {
		peak = keysAVX2(&dst[0], &values[0], done, r.knee, r.shift)
	}
	return done, peak
}

func nearestFast(dst []uint8, values []float32, tree *[16]float32) (done int) {
	if done = whole(len(values), 32); done > 0 {
		nearestAVX2(&dst[0], &values[0], done, tree)
	}
	return done
}

func packFast(dst []byte, indices []uint8, bits int) (done int) {
	if bits != 4 {
		return 0
	}
	if done = whole(len(indices), 64); done > 0 {
		pack4AVX2(&dst[0], &indices[0], done)
	}
	return done
}

func roundInt8Fast(dst []byte, values []float32, factor float32) (done int) {
	if done = whole(len(values), 32); done > 0 {
		roundInt8AVX2(&dst[0], &values[0], done, factor)
	}
	return done
}

func extremesFast(dst, values []float32) (done int) {
	if done = whole(len(values), ScaleGroup); done > 0 {
		extremesAVX2(&dst[0], &values[0], done)
	}
	return done
}

func roundGroupsFast(dst []uint8, values, factors []float32, zero int32) (done int) {
	if done = whole(len(values), ScaleGroup); done > 0 {
		roundGroupsAVX2(&dst[0], &values[0], done, &factors[0], zero)
	}
	return done
}

//go:noescape
func keysAVX2(dst *uint32, values *float32, n int, knee float32, shift uint32) (peak uint32)

//go:noescape
func nearestAVX2(dst *uint8, values *float32, n int, tree *[16]float32)

//go:noescape
func pack4AVX2(dst, indices *uint8, n int)

//go:noescape
func roundInt8AVX2(dst *byte, values *float32, n int, factor float32)

//go:noescape
func extremesAVX2(dst, values *float32, n int)

//go:noescape
func roundGroupsAVX2(dst *uint8, values *float32, n int, factors *float32, zero int32)
