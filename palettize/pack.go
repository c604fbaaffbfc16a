package palettize

import "encoding/binary"

// PackedSize returns the bytes that count indices of the given width take.
func PackedSize(count, bits int) int { return (count*bits + 7) / 8 }

// Pack writes indices of 1 to 8 bits to dst as one stream, least significant bit
// first, and clears the unused bits of the last byte. Each index must fit its
// width, and dst must have [PackedSize] bytes.
func Pack(dst []byte, indices []uint8, bits int) {
	dst = dst[:PackedSize(len(indices), bits)]
	if bits == 8 {
		copy(dst, indices)
		return
	}
	done := packFast(dst, indices, bits)
	packGo(dst[done/8*bits:], indices[done:], bits)
}

func packGo(dst []byte, indices []uint8, bits int) {
	b := uint(bits) & 15
	// Whole words, while there is room to write past the bytes that they fill.
	for len(indices) >= 8 && len(dst) >= 8 {
		v := binary.LittleEndian.Uint64(indices)
		v = v&0x00ff00ff00ff00ff | (v>>8&0x00ff00ff00ff00ff)<<b
		v = v&0x0000ffff0000ffff | (v>>16&0x0000ffff0000ffff)<<(2*b)
		binary.LittleEndian.PutUint64(dst, v&0xffffffff|v>>32<<(4*b))
		dst, indices = dst[b:], indices[8:]
	}
	var pending, filled uint
	for _, index := range indices {
		pending |= uint(index) << filled
		if filled += b; filled >= 8 {
			dst[0], dst = byte(pending), dst[1:]
			pending, filled = pending>>8, filled-8
		}
	}
	if filled > 0 {
		dst[0] = byte(pending)
	}
}

// Unpack reads len(dst) indices from the start of a stream that [Pack] wrote.
func Unpack(dst []uint8, packed []byte, bits int) {
	b := uint(bits) & 15
	var pending, filled uint
	for i := range dst {
		if filled < b {
			pending |= uint(packed[0]) << filled
			packed, filled = packed[1:], filled+8
		}
		dst[i] = uint8(pending & (1<<b - 1))
		pending, filled = pending>>b, filled-b
	}
}

// A bitStream packs indices that arrive in runs of any length up to a stripe.
type bitStream struct {
	dst     []byte
	bits    int
	waiting int
	indices [stripe + 8]uint8
}

// next returns room for the next n indices.
func (s *bitStream) next(n int) []uint8 {
	whole := s.waiting &^ 7
	Pack(s.dst, s.indices[:whole], s.bits)
	s.dst = s.dst[whole/8*s.bits:]
	s.waiting = copy(s.indices[:], s.indices[whole:s.waiting]) + n
	return s.indices[s.waiting-n : s.waiting]
}

func (s *bitStream) flush() { Pack(s.dst, s.indices[:s.waiting], s.bits) }
