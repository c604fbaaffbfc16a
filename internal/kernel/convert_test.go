package kernel

import (
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/x448/float16"
)

func TestWideningEveryPattern(t *testing.T) {
	eachLevel(t, func(t *testing.T, _ *rand.Rand) {
		src := Uint16s(make([]byte, 1+2*65539)[1:]) // unaligned, with a tail
		for i := range src {
			src[i] = uint16(i)
		}
		half, bfloat := fenced[float32](t, len(src)), fenced[float32](t, len(src))
		HalfToFloat(half, src)
		BFloatToFloat(bfloat, src)
		for i, h := range src {
			if want := float16.Frombits(h).Float32(); !same(half[i], want) {
				t.Fatalf("fp16 %#04x gives %g, want %g", h, half[i], want)
			}
			if math.Float32bits(bfloat[i]) != uint32(h)<<16 {
				t.Fatalf("bf16 %#04x gives %g", h, bfloat[i])
			}
		}
	})
}

func TestNarrowingAtEveryTie(t *testing.T) {
	src := slices.Clone(specials)
	r := newRand()
	for h := range uint16(halfInf) {
		tie := math.Float32bits((Float(h) + Float(h+1)) / 2)
		for _, bits := range []uint32{tie - 1, tie, tie + 1, tie | signBit, r.Uint32()} {
			src = append(src, math.Float32frombits(bits))
		}
	}
	eachLevel(t, func(t *testing.T, _ *rand.Rand) {
		narrow, rounded := fenced[uint16](t, len(src)), slices.Clone(src)
		FloatToHalf(narrow, src)
		RoundHalf(rounded)
		for i, x := range src {
			if want := float16.Fromfloat32(x).Float32(); !same(Float(narrow[i]), want) || !same(rounded[i], want) {
				t.Fatalf("%g narrows to %g and rounds to %g, want %g", x, Float(narrow[i]), rounded[i], want)
			}
		}
	})
}

func TestViewsShareLittleEndianBytes(t *testing.T) {
	b := []byte{9, 0, 0, 0x80, 0x3f, 7}
	if got := Float32s(b[1:]); !slices.Equal(got, []float32{1}) {
		t.Errorf("Float32s = %v", got)
	}
	Uint16s(b)[2] = 0x0102
	if got := Bytes(Uint16s(b)); !slices.Equal(got, []byte{9, 0, 0, 0x80, 2, 1}) {
		t.Errorf("Bytes = %v", got)
	}
	if len(Uint16s(nil))+len(Float32s(b[:3])) != 0 {
		t.Error("a view of too few bytes is not empty")
	}
}
