package palettize

// Each inner loop hands its assembly kernel, if the CPU has one, as many leading
// elements as that takes, and leaves the rest to a Go twin that gives the same bits.

// findKeys writes the key of each value, and returns what peakBits would.
func findKeys(dst []uint32, values []float32, r ruler) uint32 {
	done, peak := keysFast(dst[:len(values)], values, r)
	return max(peak, keysGo(dst[done:], values[done:], r))
}

// tally adds each key to its bin.
func tally(tallies *[bins]uint64, keys []uint32) {
	tallyGo(tallies, keys[tallyFast(tallies, keys):])
}

// find writes the index of each value's nearest entry.
func (n *nearest) find(dst []uint8, values []float32) {
	done := 0
	if n.entries <= len(n.tree) {
		done = nearestFast(dst[:len(values)], values, &n.tree)
	}
	n.findGo(dst[done:], values[done:])
}

// roundInt8 writes values times factor, rounded half to even and clamped to ±127.
func roundInt8(dst []byte, values []float32, factor float32) {
	done := roundInt8Fast(dst[:len(values)], values, factor)
	roundInt8Go(dst[done:], values[done:], factor)
}

// findExtremes writes the value of largest magnitude in each ScaleGroup.
func findExtremes(dst, values []float32) {
	done := extremesFast(dst, values)
	extremesGo(dst[done/ScaleGroup:], values[done:])
}

// roundGroups writes zero plus each value times its group's factor, rounded half
// to even and clamped to [0, 2*zero).
func roundGroups(dst []uint8, values, factors []float32, zero int32) {
	done := roundGroupsFast(dst[:len(values)], values, factors, zero)
	roundGroupsGo(dst[done:], values[done:], factors[done/ScaleGroup:], zero)
}
