package runtime

import (
	"slices"

	"github.com/anesplit/anesplit/internal/badinput"
	"github.com/anesplit/anesplit/internal/bundle"
)

func portsOf(features []Feature) []bundle.Port {
	ports := make([]bundle.Port, len(features))
	for i, f := range features {
		ports[i] = bundle.Port{Name: f.Name, DType: string(f.Type), Shape: f.Shape}
	}
	return ports
}

func findPort(ports []bundle.Port, name string) (bundle.Port, bool) {
	if i := slices.IndexFunc(ports, func(p bundle.Port) bool { return p.Name == name }); i >= 0 {
		return ports[i], true
	}
	return bundle.Port{}, false
}

// checkInterface holds a loaded chunk against the manifest. Extra outputs do no harm.
func checkInterface(chunk Chunk, spec *bundle.Chunk) error {
	inputs := portsOf(chunk.Inputs())
	for _, have := range inputs {
		if _, ok := findPort(spec.Inputs, have.Name); !ok {
			return badinput.Errorf("it takes %s, which the manifest does not list; %s", have, remedy)
		}
	}
	if err := checkPorts("input", inputs, spec.Inputs); err != nil {
		return err
	}
	return checkPorts("output", portsOf(chunk.Outputs()), spec.Outputs)
}

func checkPorts(kind string, declared, wanted []bundle.Port) error {
	for _, want := range wanted {
		have, ok := findPort(declared, want.Name)
		if !ok {
			return badinput.Errorf("it lacks the %s %s; %s", kind, want, remedy)
		}
		if have.DType != want.DType || !slices.Equal(have.Shape, want.Shape) {
			return badinput.Errorf("it has the %s %s, but the manifest says %s; %s", kind, have, want, remedy)
		}
	}
	return nil
}
