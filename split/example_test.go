package split_test

import (
	"context"
	"fmt"
	"log"
	"os"

	"github.com/anesplit/anesplit/split"
)

func ExampleConvert() {
	dir, err := os.MkdirTemp("", "bundle")
	if err != nil {
		log.Fatal(err)
	}
	result, err := split.Convert(context.Background(), "../testdata/tiny-e2b", dir, split.Options{Context: 128})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(len(result.Chunks), "chunks, the first named", result.Chunks[0].Name)
	_ = os.RemoveAll(dir)
	// Output: 4 chunks, the first named chunk1
}
