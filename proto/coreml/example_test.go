package coreml_test

import (
	"fmt"
	"log"
	"os"

	"google.golang.org/protobuf/proto"

	"github.com/anesplit/anesplit/proto/coreml"
)

// List the inputs that a package shows to an application.
func ExampleModel() {
	data, err := os.ReadFile("out/chunk1.mlpackage/Data/com.apple.CoreML/model.mlmodel")
	if err != nil {
		log.Fatal(err)
	}
	var model coreml.Model
	if err := proto.Unmarshal(data, &model); err != nil {
		log.Fatal(err)
	}
	for _, input := range model.GetDescription().GetInput() {
		fmt.Println(input.GetName(), input.GetType().GetMultiArrayType().GetShape())
	}
}
