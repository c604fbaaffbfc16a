package palettize_test

import (
	"fmt"
	"log"

	"github.com/anesplit/anesplit/palettize"
)

func ExampleCompress() {
	weights := []float32{
		-1.25, -0.75, 0, 0.5,
		1, 1, 3.5, 4.5,
	}
	p, err := palettize.Compress(palettize.Float32(weights, 4), palettize.Options{Bits: 2, GroupSize: 2})
	if err != nil {
		log.Fatal(err)
	}
	p.Decode(weights)
	fmt.Println(len(p.Indices), "bytes:", weights)
	// Output: 2 bytes: [-1 -1 0.25 0.25 1 1 4 4]
}
