//go:build !amd64 && !arm64

package palettize

func keysFast([]uint32, []float32, ruler) (done int, peak uint32) { return 0, 0 }

func tallyFast(*[bins]uint64, []uint32) (done int) { return 0 }

func nearestFast([]uint8, []float32, *[16]float32) (done int) { return 0 }

func packFast([]byte, []uint8, int) (done int) { return 0 }

func roundInt8Fast([]byte, []float32, float32) (done int) { return 0 }

func extremesFast(_, _ []float32) (done int) { return 0 }

func roundGroupsFast(_ []uint8, _, _ []float32, _ int32) (done int) { return 0 }
