package interp_test

import (
	"context"
	"encoding/binary"
	"fmt"
	"log"

	"github.com/anesplit/anesplit/mil"
	"github.com/anesplit/anesplit/mil/interp"
	"github.com/x448/float16"
)

// Squaring 300 overflows fp16, and an observer says where.
func Example() {
	b := mil.NewBuilder()
	x := b.Input("x", mil.FP16, 1)
	square := b.Op("mul", "square", mil.Args{"x": x, "y": x})
	b.Output("y", b.Op("rsqrt", "scale", mil.Args{"x": square}))
	program, err := b.Program()
	if err != nil {
		log.Fatal(err)
	}

	report := func(results []interp.Result) {
		for _, r := range results {
			fmt.Println(r.Op.Name, "peaks at", r.Peak)
		}
	}
	machine, err := interp.Load(program, interp.Options{Observer: &interp.Observer{Report: report}})
	if err != nil {
		log.Fatal(err)
	}
	in, out := binary.LittleEndian.AppendUint16(nil, float16.Fromfloat32(300).Bits()), make([]byte, 2)
	if err := machine.Run(context.Background(), [][]byte{in}, [][]byte{out}); err != nil {
		log.Fatal(err)
	}
	fmt.Println("y =", float16.Frombits(binary.LittleEndian.Uint16(out)))
	// Output:
	// square peaks at +Inf
	// scale peaks at 0
	// y = 0
}
