package kernel

const (
	lookupBlock = 64 // indices per step of lookupSIMD
	lookupSlack = 32 // bytes that it may read beyond them
)

// planes is a table with the low and the high bytes of its entries apart, as
// byte shuffles need it.
type planes struct{ low, high [256]byte }

// unpacker tells the assembly how to turn a bit stream into a byte per index:
// spread gathers the two bytes around each index into a 16-bit lane, scale
// multiplies the index up into the lane's high byte, and mask clears its neighbours.
type unpacker struct {
	spread [64]byte
	scale  [32]uint16
	bits   int
	mask   int
}

var unpackers = func() (all [9]unpacker) {
	for bits := range all {
		u := &all[bits]
		u.bits, u.mask = bits, 1<<bits-1
		for i := range u.scale {
			at := i * bits
			u.spread[2*i], u.spread[2*i+1], u.scale[i] = byte(at/8), byte(at/8+1), 256>>(at%8)
		}
	}
	return all
}()

// decoder turns runs of one matrix's indices into values.
type decoder struct {
	halves [4096]uint16
	table  planes
	group  int // whose table that is, or -1
}

var decoders pool[decoder]

// reset readies d for another matrix.
func (d *decoder) reset() { d.group = -1 }

// widen fills dst with the elements of w from offset on, in row-major order.
func (d *decoder) widen(dst []float32, w *Weights, offset int) {
	for len(dst) > 0 {
		n := min(len(dst), len(d.halves))
		HalfToFloat(dst[:n], d.decode(w, offset, n))
		dst, offset = dst[n:], offset+n
	}
}

// decode returns n elements of w from offset on, in d.halves.
func (d *decoder) decode(w *Weights, offset, n int) []uint16 {
	perGroup := w.GroupSize * w.Cols
	for dst := d.halves[:n]; len(dst) > 0; {
		group := offset / perGroup
		count := min(len(dst), (group+1)*perGroup-offset)
		d.lookup(dst[:count], w, group, offset)
		dst, offset = dst[count:], offset+count
	}
	return d.halves[:n]
}

// lookup decodes a run that lies within one group.
func (d *decoder) lookup(dst []uint16, w *Weights, group, offset int) {
	table := w.Tables[group<<w.Bits:][:1<<w.Bits]
	head := min(len(dst), -offset&7) // every eighth index starts a byte
	lookupPlain(dst[:head], w.Data, offset, w.Bits, table)
	dst, offset = dst[head:], offset+head

	start := offset / 8 * w.Bits
	n := len(dst)
	if room := len(w.Data) - start - lookupSlack; room*8 < n*w.Bits {
		n = max(0, room*8/w.Bits)
	}
	if n = simdPart(n, lookupBlock); n > 0 {
		if d.group != group {
			d.group = group
			for i, entry := range table {
				d.table.low[byte(i)], d.table.high[byte(i)] = byte(entry), byte(entry>>8)
			}
		}
		lookupSIMD(&dst[0], &w.Data[start], n, &d.table, &unpackers[w.Bits])
	}
	lookupPlain(dst[n:], w.Data, offset+n, w.Bits, table)
}

func lookupPlain(dst []uint16, data []byte, offset, bits int, table []uint16) {
	at := uint(offset * bits)
	for i := range dst {
		index := int(data[at/8])
		if at%8+uint(bits) > 8 {
			index |= int(data[at/8+1]) << 8
		}
		dst[i] = table[index>>(at%8)&(len(table)-1)]
		at += uint(bits)
	}
}
