package interp

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/anesplit/anesplit/internal/kernel"
	"github.com/anesplit/anesplit/internal/testenv"
	"github.com/anesplit/anesplit/mil"
	"github.com/anesplit/anesplit/mil/mlpackage"
)

func open(t *testing.T, path string) *mil.Program {
	t.Helper()
	pkg, err := mlpackage.Open(path)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = pkg.Close() })
	return pkg.Program
}

type job struct {
	Package string            `json:"package"`
	Inputs  map[string][]byte `json:"inputs"`
}

// matchNumpy runs packages here and through coremltools and numpy.
func matchNumpy(t *testing.T, packages []string, given tensors, tolerance float32) {
	t.Helper()
	script := filepath.Join(testenv.Root(t), "scripts", "evaluate_packages.py")
	cmd := exec.CommandContext(t.Context(), testenv.Python(t), "-B", script, testenv.Shared(t, "tools"))
	var jobs []job
	var got []tensors
	for i, path := range packages {
		p := open(t, path)
		c := call{inputs: randomInputs(seeded(i), p.Main(), given)}
		got, jobs = append(got, c.on(t, load(t, p, Options{}))), append(jobs, job{path, map[string][]byte{}})
		for name, values := range c.inputs {
			jobs[i].Inputs[name] = kernel.Bytes(values)
		}
	}
	request, _ := json.Marshal(jobs)
	var stderr bytes.Buffer
	cmd.Stdin, cmd.Stderr = bytes.NewReader(request), &stderr
	answer, err := cmd.Output()
	if err != nil {
		t.Fatalf("%v\n%s", err, stderr.Bytes()[max(0, stderr.Len()-2000):])
	}
	var results []map[string][]byte
	if err := json.Unmarshal(answer, &results); err != nil {
		t.Fatal(err)
	}
	for i, path := range packages {
		want := tensors{}
		for name, data := range results[i] {
			want[name] = kernel.Float32s(data)
		}
		compare(t, filepath.Base(path), got[i], want, tolerance)
	}
}

func TestRandomProgramsMatchNumpy(t *testing.T) {
	testenv.Python(t)
	packages := make([]string, 100)
	for seed := range packages {
		packages[seed] = filepath.Join(t.TempDir(), fmt.Sprintf("seed%d.mlpackage", seed))
		if err := mlpackage.Write(packages[seed], randomProgram(t, seed, false)); err != nil {
			t.Fatal(err)
		}
	}
	matchNumpy(t, packages, nil, halfStep)
}

func TestCoremltoolsPackagesMatchNumpy(t *testing.T) {
	packages, _ := filepath.Glob(testenv.Shared(t, "coreml", "reference") + "/*.mlpackage")
	// The evaluator has neither states nor scaled tables; TestConstantsMatchCoremltools covers the latter.
	packages = slices.DeleteFunc(packages, regexp.MustCompile(`(stateful_kv|_rowscale|_scale)\.mlpackage$`).MatchString)
	if len(packages) < 7 {
		t.Fatalf("found only %v", packages)
	}
	matchNumpy(t, packages, tensors{"ids": {3, -1, 0, 17}}, 2*halfStep)
}

func TestConstantsMatchCoremltools(t *testing.T) {
	files, _ := filepath.Glob(testenv.Shared(t, "coreml", "reference") + "/*.weight.npy")
	if len(files) < 8 {
		t.Fatalf("found only %v", files)
	}
	for _, file := range files {
		npy, err := os.ReadFile(file)
		if err != nil {
			t.Fatal(err)
		}
		ops := open(t, strings.TrimSuffix(file, "weight.npy")+"mlpackage").Main().Ops
		weight := ops[slices.IndexFunc(ops, func(op *mil.Op) bool { return op.Kind == "conv" })].Arg("weight")
		checkConstant(t, weight.Op, decode(weight.Type, npy[10+binary.LittleEndian.Uint16(npy[8:]):]))
	}
}
