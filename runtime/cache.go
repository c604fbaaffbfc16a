package runtime

import (
	"strings"

	"github.com/anesplit/anesplit/internal/bundle"
)

// A cache has the shape [slots, heads, rows, columns]. A full cache keeps position p in row p.
// A sliding cache keeps the latest position in its last row, and moves up a row at every step.

func slides(cache Feature) bool { return strings.HasSuffix(cache.Name, "_sliding") }

// blocks returns the number and the size of a cache's [rows, columns] matrices.
func blocks(cache Feature) (count, size int) {
	return cache.Shape[0] * cache.Shape[1], cache.Shape[2] * cache.Shape[3]
}

func clearCache(cache *value) error {
	count, size := blocks(cache.feature)
	zeros := make([]uint16, size)
	for block := range count {
		if err := write(cache.buffer, block*size, zeros); err != nil {
			return err
		}
	}
	return nil
}

// unslide takes back the last steps of a sliding cache from which no position has yet fallen.
func unslide(cache *value, steps int) error {
	count, size := blocks(cache.feature)
	moved := make([]uint16, size)
	for block := range count {
		if err := read(cache.buffer, block*size, moved[steps*cache.feature.Shape[3]:]); err != nil {
			return err
		}
		if err := write(cache.buffer, block*size, moved); err != nil {
			return err
		}
	}
	return nil
}

// handOver copies the keys or values of the first n positions, which the prefill chunks gave
// layer by layer as [1, heads, N, width], into a zeroed cache.
func handOver(cache bundle.Cache, to Buffer, from *pipeline, n int) error {
	heads, rows, columns, width := cache.Shape[1], cache.Shape[2], cache.Shape[3], cache.HeadDim
	count, firstRow := min(n, rows), 0
	if cache.Sliding {
		firstRow = rows - count
	}
	packed, padded := make([]uint16, count*width), make([]uint16, count*columns)
	for slot, layer := range cache.Layers {
		source := from.latest[bundle.KV(cache.Part, layer)].buffer
		for head := range heads {
			if err := read(source, (head*from.rows+n-count)*width, packed); err != nil {
				return err
			}
			for row := range count {
				copy(padded[row*columns:], packed[row*width:][:width])
			}
			if err := write(to, ((slot*heads+head)*rows+firstRow)*columns, padded); err != nil {
				return err
			}
		}
	}
	return nil
}
