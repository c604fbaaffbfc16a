package runtime

import (
	"context"
	"errors"
	"fmt"

	"github.com/anesplit/anesplit/internal/badinput"
	"github.com/anesplit/anesplit/internal/bridge"
)

// ComputeUnits names the processors that Core ML may use.
type ComputeUnits string

// The choices of ComputeUnits.
const (
	CPUAndNeuralEngine ComputeUnits = "cpu-ane"
	CPUOnly            ComputeUnits = "cpu"
	CPUAndGPU          ComputeUnits = "cpu-gpu"
	AllUnits           ComputeUnits = "all"
)

var computeUnits = map[ComputeUnits]bridge.Units{
	"":                 bridge.CPUAndNeuralEngine,
	CPUAndNeuralEngine: bridge.CPUAndNeuralEngine,
	CPUOnly:            bridge.CPUOnly,
	CPUAndGPU:          bridge.CPUAndGPU,
	AllUnits:           bridge.AllUnits,
}

// CoreMLOptions configures the Core ML backend.
type CoreMLOptions struct {
	// ComputeUnits is CPUAndNeuralEngine by default, which keeps the GPU free.
	ComputeUnits ComputeUnits
	// CacheDir holds the compiled form of chunks that have no current .mlmodelc beside them.
	// The default is anesplit/compiled in the user's Library/Caches.
	CacheDir string
}

// CoreML is the Backend that runs chunks through Apple's Core ML, on macOS 15 or later.
// It holds nothing that needs closing, and several Models may share it.
type CoreML struct {
	bridge   *bridge.Bridge
	units    bridge.Units
	cacheDir string
}

// NewCoreML returns the Core ML backend. Off macOS, the error wraps errors.ErrUnsupported.
func NewCoreML(opts CoreMLOptions) (*CoreML, error) {
	units, ok := computeUnits[opts.ComputeUnits]
	if !ok {
		return nil, badinput.Errorf("unknown compute units %q; use %s, %s, %s or %s",
			opts.ComputeUnits, CPUAndNeuralEngine, CPUOnly, CPUAndGPU, AllUnits)
	}
	b, err := bridge.Open()
	if errors.Is(err, errors.ErrUnsupported) {
		return nil, badinput.Errorf("Core ML is part of macOS (%w); the cpu backend runs a bundle anywhere", err)
	}
	if err != nil {
		return nil, fmt.Errorf("start Core ML: %w", err)
	}
	return &CoreML{bridge: b, units: units, cacheDir: opts.CacheDir}, nil
}

// Name returns "coreml".
func (*CoreML) Name() string { return "coreml" }

// UpdatesInPlace returns false: Core ML needs separate arrays for inputs and outputs.
func (*CoreML) UpdatesInPlace() bool { return false }

// Load compiles the chunk, unless that was done before, and loads it. Core ML cannot be
// interrupted, so ctx takes effect only between the two and while waiting for another process.
func (c *CoreML) Load(ctx context.Context, file ChunkFile) (Chunk, error) {
	path, err := c.compiled(ctx, file)
	if err != nil {
		return nil, err
	}
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	model, err := c.bridge.LoadModel(path, c.units)
	if err != nil {
		return nil, fmt.Errorf("load %s: %w", path, explain(err))
	}
	chunk := &coreMLChunk{backend: c, path: path, model: model}
	if err := chunk.describe(); err != nil {
		return nil, errors.Join(err, chunk.Close())
	}
	return chunk, nil
}

var arrayTypes = map[DataType]bridge.DataType{Float16: bridge.Float16, Float32: bridge.Float32, Int32: bridge.Int32}

func featureOf(f bridge.Feature) (Feature, error) {
	for name, t := range arrayTypes {
		if t == f.Type && len(f.Shape) > 0 {
			return Feature{Name: f.Name, Type: name, Shape: f.Shape}, nil
		}
	}
	return Feature{}, badinput.Errorf("%q is not an fp16, fp32 or int32 array of fixed shape", f.Name)
}
