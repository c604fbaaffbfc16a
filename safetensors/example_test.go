package safetensors_test

import (
	"fmt"
	"log"

	"github.com/anesplit/anesplit/safetensors"
)

func ExampleOpen() {
	weights, err := safetensors.Open("../testdata/exact-e4b") // three shards and an index
	if err != nil {
		log.Fatal(err)
	}
	defer func() { _ = weights.Close() }()

	embedding := weights.Tensor("model.embed_tokens.weight")
	row := make([]float32, embedding.Cols())
	err = embedding.ReadRows(7, 1, row)
	fmt.Println(embedding.DType, embedding.Shape, len(row), err)
	// Output: BF16 [1024 48] 48 <nil>
}
