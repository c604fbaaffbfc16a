package interp

import "github.com/anesplit/anesplit/internal/kernel"

const (
	blockSize = 2048    // elements converted or gathered at a time
	taskSize  = 1 << 14 // elements that are worth handing to another thread
)

// A worker holds one thread's small temporaries.
type worker struct {
	blocks [3][blockSize]float32 // one for each operand
	cell   [1]float32
}

// scalar returns x as an operand that the kernels broadcast.
func (w *worker) scalar(x float32) []float32 {
	w.cell[0] = x
	return w.cell[:]
}

// at returns the element at the given distance from v's first.
func (v *view) at(i int) float32 {
	if v.buf.half {
		return kernel.Float(v.halves(i)[0])
	}
	return v.floats(i)[0]
}

// load returns len(tmp) elements along the last axis, starting at the given
// distance from v's first. It fills tmp unless they already lie packed as float32.
func (v *view) load(at int, tmp []float32) []float32 {
	switch stride := last(v.strides); {
	case stride == 1 && v.buf.half:
		kernel.HalfToFloat(tmp, v.halves(at))
	case stride == 1:
		return v.floats(at)[:len(tmp)]
	case stride == 0:
		fill(tmp, v.at(at))
	case v.buf.half:
		for i := range tmp {
			tmp[i] = v.at(at + i*stride)
		}
	default:
		data, start := v.buf.mem.floats, v.buf.base+v.offset+at
		for i := range tmp {
			tmp[i] = data[start+i*stride]
		}
	}
	return tmp
}

// store is the reverse of load.
func (v *view) store(at int, values []float32) {
	switch stride := last(v.strides); {
	case stride == 1 && v.buf.half:
		kernel.FloatToHalf(v.halves(at)[:len(values)], values)
	case stride == 1:
		copy(v.floats(at), values)
	case v.buf.half:
		for i, x := range values {
			v.halves(at + i*stride)[0] = kernel.Half(x)
		}
	default:
		for i, x := range values {
			v.floats(at + i*stride)[0] = x
		}
	}
}

func fill[T any](dst []T, x T) {
	dst[0] = x
	for n := 1; n < len(dst); n *= 2 {
		copy(dst[n:], dst[:n])
	}
}

// A blockFunc handles count elements of a line, from the given position on.
type blockFunc func(w *worker, line, position, count int)

// overBlocks returns a step that calls do for every block of a tensor of the
// given shape. With one thread, it does so in row-major order.
func (c *compiler) overBlocks(threads int, shape []int, block int, do blockFunc) func() error {
	length, workers := last(shape), c.workers
	block = min(block, length)
	perLine := ceilDiv(length, block)
	blocks := elements(shape) / length * perLine
	if blocks == 1 { // most steps of a decode chunk
		return func() error {
			do(&workers[0], 0, 0, length)
			return nil
		}
	}
	perTask := ceilDiv(taskSize, block)
	return parallel(threads, ceilDiv(blocks, perTask), func(worker, task int) {
		first := task * perTask
		line, position := first/perLine, first%perLine*block
		for range min(perTask, blocks-first) {
			do(&workers[worker], line, position, min(block, length-position))
			if position += block; position >= length {
				line, position = line+1, 0
			}
		}
	})
}

// parallel returns a step that calls do for every task.
func parallel(threads, tasks int, do func(worker, task int)) func() error {
	if threads > 1 && tasks > 1 {
		return func() error {
			kernel.For(threads, tasks, do)
			return nil
		}
	}
	return func() error {
		for task := range tasks {
			do(0, task)
		}
		return nil
	}
}

func ceilDiv(a, b int) int { return (a + b - 1) / b }

// copy adds a step that sets dst to src, unless they are the same.
func (c *compiler) copy(dst, src view) {
	if dst.equal(src) {
		return
	}
	views := align(dst, src)
	to, from := &views[0], &views[1]
	// An output may turn out to be an input's memory. Copying in rising order
	// then still moves rows towards the front correctly.
	inPlace := c.isFeature(dst) && c.isFeature(src) && dst.sameLayout(src) && src.offset >= dst.offset
	threads := len(c.workers)
	if inPlace {
		threads = 1
	}
	do := func(w *worker, line, position, count int) {
		values := from.load(from.line(line)+position*last(from.strides), w.blocks[0][:count])
		to.store(to.line(line)+position*last(to.strides), values)
	}
	block := blockSize
	if dst.buf.half && src.buf.half && last(to.strides) == 1 && (last(from.strides) == 0 || last(from.strides) == 1) {
		do, block = copyHalves(to, from), 4*taskSize
	}
	c.add(step{run: c.overBlocks(threads, to.shape, block, do), writes: dst, reads: []view{src}, inPlace: inPlace})
}

// copyHalves copies fp16 lines as they are, or fills them with one value.
func copyHalves(to, from *view) blockFunc {
	stride := last(from.strides)
	return func(_ *worker, line, position, count int) {
		dst := to.halves(to.line(line) + position)[:count]
		switch src := from.halves(from.line(line) + position*stride); {
		case stride == 1 && &dst[0] == &src[0]:
		case stride == 1:
			copy(dst, src)
		case src[0] == 0:
			clear(dst)
		default:
			fill(dst, src[0])
		}
	}
}

// packed returns a row-major copy of v in the arena.
func (c *compiler) packed(v view, half bool) view {
	dst := c.scratch(v.shape, half)
	c.copy(dst, v)
	return dst
}

// asRows returns v as the kernels take it: in the given precision and with a
// packed last axis. Broadcasting along other axes survives a copy.
func (c *compiler) asRows(v view, half bool) view {
	if v.buf.half == half && v.hasRows() {
		return v
	}
	stored := v.distinct()
	stored = stored.broadcast(replaced(stored.shape, len(v.shape)-1, last(v.shape)))
	for _, done := range c.converted[v.buf] {
		if done.from.equal(stored) && done.to.buf.half == half {
			return done.to.broadcast(v.shape)
		}
	}
	dst := c.packed(stored, half)
	c.converted[v.buf] = append(c.converted[v.buf], conversion{stored, dst})
	return dst.broadcast(v.shape)
}

// A conversion is a copy that later steps may share, as all layers do a mask's.
type conversion struct{ from, to view }
