package interp

import (
	"cmp"
	"slices"
)

// memory is an input, an output, a constant or the arena. Only one field is set.
type memory struct {
	floats []float32
	halves []uint16
}

// A buffer is the part of a memory that holds one tensor.
type buffer struct {
	mem  *memory
	half bool
	base int // in elements, as is size
	size int

	first, last int // the steps between which a buffer in the arena is alive
}

// A view is a tensor in a buffer. A stride is 0 along a broadcast axis, and
// negative along a reversed one. Views share their slices and never change them.
type view struct {
	buf            *buffer
	offset         int
	shape, strides []int
}

func elements(shape []int) int {
	n := 1
	for _, size := range shape {
		n *= size
	}
	return n
}

func last(list []int) int { return list[len(list)-1] }

// replaced returns a copy of list with one entry changed.
func replaced(list []int, i, value int) []int {
	list = slices.Clone(list)
	list[i] = value
	return list
}

func axesUpTo(rank int) []int {
	axes := make([]int, rank)
	for i := range axes {
		axes[i] = i
	}
	return axes
}

func permuted(list, perm []int) []int {
	out := make([]int, len(perm))
	for i, from := range perm {
		out[i] = list[from]
	}
	return out
}

func inverse(perm []int) []int {
	out := make([]int, len(perm))
	for i, from := range perm {
		out[from] = i
	}
	return out
}

// rowMajor views the start of buf as a packed tensor.
func rowMajor(buf *buffer, shape []int) view {
	strides := make([]int, len(shape))
	for i, n := len(shape)-1, 1; i >= 0; i-- {
		strides[i] = n
		n *= shape[i]
	}
	return view{buf: buf, shape: shape, strides: strides}
}

// floats and halves return the memory from the element at the given distance
// from the view's first one. They are for use while a plan runs.
func (v *view) floats(at int) []float32 { return v.buf.mem.floats[v.buf.base+v.offset+at:] }
func (v *view) halves(at int) []uint16  { return v.buf.mem.halves[v.buf.base+v.offset+at:] }

// cut keeps count elements of an axis.
func (v view) cut(axis, begin, count int) view {
	if count != v.shape[axis] {
		v.shape = replaced(v.shape, axis, count)
	}
	v.offset += begin * v.strides[axis]
	return v
}

func (v view) permute(perm []int) view {
	v.shape, v.strides = permuted(v.shape, perm), permuted(v.strides, perm)
	return v
}

// broadcast stretches v to shape by numpy's rule.
func (v view) broadcast(shape []int) view {
	if slices.Equal(v.shape, shape) {
		return v
	}
	strides := make([]int, len(shape))
	tail := strides[len(shape)-len(v.shape):]
	for i, size := range v.shape {
		if size > 1 {
			tail[i] = v.strides[i]
		}
	}
	v.shape, v.strides = shape, strides
	return v
}

// distinct undoes broadcasting: each element of the result is stored once.
func (v view) distinct() view {
	for axis, stride := range v.strides {
		if stride == 0 {
			v = v.cut(axis, 0, 1)
		}
	}
	return v
}

// reshape gives v another shape, if strides can express it.
func (v view) reshape(shape []int) (view, bool) {
	strides := make([]int, len(shape))
	from := len(v.shape) - 1
	left, stride := 1, 1 // what remains of the current run of evenly spaced elements
	for axis := len(shape) - 1; axis >= 0; axis-- {
		for ; left%shape[axis] != 0; from-- {
			switch size := v.shape[from]; {
			case size == 1:
			case left == 1:
				left, stride = size, v.strides[from]
			case v.strides[from] == left*stride:
				left *= size
			default:
				return view{}, false
			}
		}
		strides[axis] = stride
		left, stride = left/shape[axis], stride*shape[axis]
	}
	v.shape, v.strides = shape, strides
	return v, true
}

// order lists v's axes from the widest stride to the narrowest.
func (v view) order() []int {
	axes := axesUpTo(len(v.shape))
	slices.SortStableFunc(axes, func(a, b int) int { return cmp.Compare(v.strides[b], v.strides[a]) })
	return axes
}

// sameLayout reports whether v and w have the same shape and spacing.
func (v view) sameLayout(w view) bool {
	if !slices.Equal(v.shape, w.shape) {
		return false
	}
	for axis, size := range v.shape {
		if size > 1 && v.strides[axis] != w.strides[axis] {
			return false
		}
	}
	return true
}

func (v view) equal(w view) bool { return v.buf == w.buf && v.offset == w.offset && v.sameLayout(w) }

// hasRows reports whether there is a last axis, it is packed and no axis is reversed,
// which is what the kernels take.
func (v view) hasRows() bool {
	return len(v.shape) > 0 && (last(v.shape) == 1 || last(v.strides) == 1) && slices.Min(v.strides) >= 0
}

// span returns the lowest and highest offsets that v touches.
func (v view) span() (low, high int) {
	low, high = v.offset, v.offset
	for axis, size := range v.shape {
		reach := (size - 1) * v.strides[axis]
		low, high = low+min(reach, 0), high+max(reach, 0)
	}
	return low, high
}

// locate returns the distance from v's first element to entry i of its first
// axes, counted in row-major order.
func (v *view) locate(i, axes int) int {
	if i == 0 {
		return 0
	}
	at := 0
	for axis := axes - 1; axis > 0; axis-- {
		if size := v.shape[axis]; size > 1 {
			at += i % size * v.strides[axis]
			i /= size
		}
	}
	return at + i*v.strides[0]
}

// line returns the distance from v's first element to the start of line i,
// where a line runs along the last axis.
func (v *view) line(i int) int { return v.locate(i, len(v.shape)-1) }

// align rewrites views of one shape so that they have few and long lines, which
// visit the first view's memory in rising order.
func align(views ...view) []view {
	aligned := make([]view, len(views))
	var shape []int
	for _, axis := range views[0].order() {
		size := views[0].shape[axis]
		if size == 1 {
			continue
		}
		joins := len(shape) > 0
		for i, v := range views {
			joins = joins && last(aligned[i].strides) == size*v.strides[axis]
		}
		if !joins {
			shape = append(shape, 1)
		}
		end := len(shape) - 1
		shape[end] *= size
		for i, v := range views {
			aligned[i].strides = append(aligned[i].strides[:end], v.strides[axis])
		}
	}
	for i, v := range views {
		aligned[i].buf, aligned[i].offset, aligned[i].shape = v.buf, v.offset, shape
		if shape == nil {
			aligned[i].shape, aligned[i].strides = []int{1}, []int{1}
		}
	}
	return aligned
}
