package runtime

import (
	"bytes"
	"testing"

	"pgregory.net/rapid"

	"github.com/anesplit/anesplit/internal/bridge"
)

func TestGatherFollowsAnyStrides(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		l := bridge.Layout{Type: bridge.Float16, Shape: rapid.SliceOfN(rapid.IntRange(1, 4), 1, 4).Draw(t, "shape")}
		l.Strides = make([]int, len(l.Shape))
		stride := 1
		axes := rapid.Permutation([]int{3, 2, 1, 0}[4-len(l.Shape):]).Draw(t, "axes")
		for _, axis := range axes {
			l.Strides[axis] = stride + rapid.IntRange(0, 2).Draw(t, "gap")
			stride = l.Strides[axis] * l.Shape[axis]
		}
		memory := make([]byte, extent(&l))
		for i := range memory {
			memory[i] = byte(i * 7)
		}
		var want []byte
		var walk func(axis, at int)
		walk = func(axis, at int) {
			if axis == len(l.Shape) {
				want = append(want, memory[2*at:2*at+2]...)
				return
			}
			for i := range l.Shape[axis] {
				walk(axis+1, at+i*l.Strides[axis])
			}
		}
		walk(0, 0)

		offset := rapid.IntRange(0, len(want)).Draw(t, "offset")
		got := make([]byte, rapid.IntRange(0, len(want)-offset).Draw(t, "length"))
		if gather(got, memory, &l, offset); !bytes.Equal(got, want[offset:offset+len(got)]) {
			t.Fatalf("layout %+v: got %v, want %v", l, got, want[offset:offset+len(got)])
		}
	})
}
