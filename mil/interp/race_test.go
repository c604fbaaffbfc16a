//go:build race

package interp

// raceDetector makes sync.Pool drop items, so the kernels allocate.
const raceDetector = true
