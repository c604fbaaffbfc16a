package palettize

import (
	"math"
	"slices"

	"github.com/anesplit/anesplit/internal/kernel"
)

const (
	bins    = 1 << 16
	zeroBin = bins / 2 // the first bin of the weights that are not negative

	// A bin's tally is the sum of tallyUnit + key over its weights. One addition
	// thus records both their count and their places within the bin.
	tallyUnit = 1 << 41
	maxTally  = 1 << 21 // weights, up to which the two can be told apart
)

// A ruler maps weights to 32-bit keys, in order. The upper half of a key is the
// bin, and the lower half the place within it. Keys are the float32 patterns of
// |x| + knee, so bins are evenly spaced up to the knee and then widen with the
// magnitude: outliers cost a few more bins, and take no resolution from the rest.
type ruler struct {
	knee  float32 // a power of two
	shift uint32  // there are 128<<shift bins to an octave
}

// newRuler puts the knee near the typical magnitude of a sample of values.
func newRuler(values []float32, bits int) ruler {
	const samples, lowest, highest = 128, 127 - 16, 127 + 15 // biased exponents
	sum, count := lowest, 1
	for i, step := 0, len(values)/samples|1; i < len(values); i += step {
		if e := int(math.Float32bits(values[i]) >> 23 & 0xff); e != 0 {
			sum, count = sum+e, count+1
		}
	}
	exponent := min(max((sum+count/2)/count+1, lowest), highest)
	return ruler{knee: math.Float32frombits(uint32(exponent) << 23), shift: uint32(max(bits-4, 0))}
}

// reach returns the bins on each side of zero that magnitudes up to peak fall in.
func (r ruler) reach(peak uint32) int {
	return int((math.Float32bits(math.Float32frombits(peak)+r.knee)-math.Float32bits(r.knee))>>(16-r.shift)) + 1
}

// span returns the magnitude at which the nth bin from zero starts, and its width.
func (r ruler) span(n int) (start, width float64) {
	pattern := math.Float32bits(r.knee) + uint32(n)<<(16-r.shift)
	low, high := math.Float32frombits(pattern), math.Float32frombits(pattern+1<<(16-r.shift))
	return float64(low) - float64(r.knee), float64(high - low)
}

func keysGo(dst []uint32, values []float32, r ruler) (peak uint32) {
	dst = dst[:len(values)]
	base := math.Float32bits(r.knee)
	for i, v := range values {
		pattern := math.Float32bits(v)
		magnitude := pattern &^ signBit
		peak = max(peak, magnitude)
		distance := (math.Float32bits(math.Float32frombits(magnitude)+r.knee) - base) << (r.shift & 31)
		dst[i] = distance ^ uint32(int32(pattern)>>31) ^ signBit
	}
	return peak
}

// A moment is the total importance of some weights, and their sum weighted by it.
type moment struct{ weight, sum float64 }

// A histogram reduces a group to points. Its bins are zero between calls.
type histogram struct {
	tallies *[bins]uint64
	moments *[bins]moment
	keys    [stripe]uint32
	halves  [stripe]uint16
}

// quick sets p to one point for each bin of a ruler, or to none if the group is
// beyond a ruler's reach. It estimates the squared error that lies within bins.
func (h *histogram) quick(p *points, g *group, bits int, importance []float64) (blur float64, err error) {
	weighted := len(importance) > 0 || g.count*g.cols > maxTally
	if weighted && h.moments == nil {
		h.moments = new([bins]moment)
	} else if !weighted && h.tallies == nil {
		h.tallies = new([bins]uint64)
	}
	var r ruler
	var peak uint32
	err = g.each(func(row int, tile []float32) error {
		if row == g.first {
			r = newRuler(tile, bits)
		}
		for at := 0; at < len(tile); at += stripe {
			values := tile[at:min(at+stripe, len(tile))]
			keys := h.keys[:len(values)]
			if peak = max(peak, findKeys(keys, values, r)); peak >= overflowBits {
				return findOverflow(tile, row, g.cols)
			}
			if weighted {
				weigh(h.moments, keys, values, importance, at%g.cols)
			} else {
				tally(h.tallies, keys)
			}
		}
		return nil
	})
	p.reset(0)
	if err != nil || r.reach(peak) > zeroBin {
		h.tallies, h.moments = nil, nil
		return 0, err
	}
	if weighted {
		return h.collectMoments(p, r, r.reach(peak)), nil
	}
	return h.collectTallies(p, r, r.reach(peak)), nil
}

func tallyGo(tallies *[bins]uint64, keys []uint32) {
	for _, key := range keys {
		tallies[key>>16] += tallyUnit + uint64(key)
	}
}

// weigh adds values, the first of which is in column col, to the bins of their keys.
func weigh(moments *[bins]moment, keys []uint32, values []float32, importance []float64, col int) {
	if len(importance) == 0 {
		for i, v := range values {
			m := &moments[keys[i]>>16]
			m.weight++
			m.sum += float64(v)
		}
		return
	}
	for len(values) > 0 {
		n := min(len(values), len(importance)-col)
		for i, weight := range importance[col : col+n] {
			m := &moments[keys[i]>>16]
			m.weight += weight
			m.sum += float64(weight * float64(values[i]))
		}
		keys, values, col = keys[n:], values[n:], 0
	}
}

func (h *histogram) collectTallies(p *points, r ruler, reach int) (blur float64) {
	p.reset(2 * reach)
	for bin := zeroBin - reach; bin < zeroBin+reach; bin++ {
		t := int64(h.tallies[uint16(bin)])
		if t == 0 {
			continue
		}
		h.tallies[uint16(bin)] = 0
		unit := tallyUnit + int64(bin)<<16
		count := int64(float64(t)/float64(unit) + 0.5) // the places add less than 1/16
		places := t - count*unit
		n, sign := bin-zeroBin, 1.0
		if n < 0 { // the keys of negative weights are complemented
			n, sign, places = ^n, -1, count*0xffff-places
		}
		start, width := r.span(n)
		weight := float64(count)
		sum := float64(weight*start) + float64(float64(places)*(width/(1<<16)))
		p.add(weight, float64(sign*sum))
		blur += float64((weight - 1) * width * width)
	}
	return blur / 12
}

func (h *histogram) collectMoments(p *points, r ruler, reach int) (blur float64) {
	p.reset(2 * reach)
	for bin := zeroBin - reach; bin < zeroBin+reach; bin++ {
		m := &h.moments[uint16(bin)]
		if m.weight == 0 {
			continue
		}
		_, width := r.span(max(bin-zeroBin, zeroBin-1-bin))
		p.add(m.weight, m.sum)
		blur += float64(m.weight * width * width)
		*m = moment{}
	}
	return blur / 12
}

// exact sets p to one point for each fp16 value that weights round to. No table
// can tell such weights apart. The group must have passed quick's range check.
func (h *histogram) exact(p *points, g *group, importance []float64) error {
	if h.moments == nil {
		h.moments = new([bins]moment)
	}
	reach := 0
	err := g.each(func(_ int, tile []float32) error {
		col := 0
		for values := range slices.Chunk(tile, stripe) {
			halves := h.halves[:len(values)]
			kernel.FloatToHalf(halves, values)
			for i, half := range halves {
				magnitude, sign := int(half&0x7fff), 1-int(half>>15)*2
				reach = max(reach, magnitude)
				h.keys[i] = uint32(zeroBin+sign*magnitude) << 16
			}
			weigh(h.moments, h.keys[:len(values)], values, importance, col)
			col = (col + len(values)) % g.cols
		}
		return nil
	})
	p.reset(min(2*reach+1, g.count*g.cols))
	used := h.moments[zeroBin-reach : zeroBin+reach+1]
	for i, m := range used {
		if m.weight != 0 {
			p.add(m.weight, m.sum)
			used[i] = moment{}
		}
	}
	return err
}
