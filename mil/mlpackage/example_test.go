package mlpackage_test

import (
	"fmt"
	"log"
	"os"
	"path/filepath"

	"github.com/anesplit/anesplit/mil"
	"github.com/anesplit/anesplit/mil/mlpackage"
)

func Example() {
	gain, err := mil.FloatTensor(mil.TensorType(mil.FP16, 3), 0.5, 1, 2)
	if err != nil {
		log.Fatal(err)
	}
	gain.Blob = &mil.Blob{Key: "gain"} // into the weight file

	b := mil.NewBuilder()
	b.Output("y", b.Op("mul", "scale", mil.Args{"x": b.Input("x", mil.FP16, 1, 3), "y": gain}))
	program, err := b.Program()
	if err != nil {
		log.Fatal(err)
	}

	folder, err := os.MkdirTemp("", "example")
	if err != nil {
		log.Fatal(err)
	}
	dir := filepath.Join(folder, "scale.mlpackage")
	if err := mlpackage.Write(dir, program); err != nil {
		log.Fatal(err)
	}

	pkg, err := mlpackage.Open(dir)
	if err != nil {
		log.Fatal(err)
	}
	mul := pkg.Program.Main().Outputs[0].Op
	fmt.Println(mul.Kind, mul.Arg("y").Const().Floats(), pkg.Close(), os.RemoveAll(folder))
	// Output: mul [0.5 1 2] <nil> <nil>
}
