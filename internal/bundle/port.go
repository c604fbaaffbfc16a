package bundle

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/anesplit/anesplit/internal/badinput"
)

// Values that the host holds during a step. An input port reads the latest
// value of its name, and an output port replaces it. Besides these there are
// the caches (see Cache) and single layers' keys and values (see KV).
const (
	// The host provides these.
	Hidden           = "hidden_states"       // [1,N,hidden]: the embeddings, then each chunk's result
	PerLayerRaw      = "per_layer_raw"       // [1,N,layers·width]
	CosSliding       = "cos_s"               // [1,1,N,sliding head], and so on
	SinSliding       = "sin_s"               //
	CosFull          = "cos_f"               //
	SinFull          = "sin_f"               //
	MaskFull         = "causal_mask_full"    // decode: [1,1,1,context], 0 or -inf
	MaskSliding      = "causal_mask_sliding" // decode: [1,1,1,window], right-aligned
	UpdateMask       = "update_mask"         // decode: [1,1,context,1], 1 at the position
	CausalMask       = "causal_mask"         // prefill: [1,1,N,N], lower-triangular over all rows
	LastPositionMask = "last_position_mask"  // prefill: [1,N,1], 1 at the last token

	// Chunks produce these.
	PerLayerCombined = "per_layer_combined" // [1,N,layers·width]
	TokenID          = "token_id"           // int32 [1]
	TokenLogit       = "token_logit"        // [1]
	Logits           = "logits"             // [1,1,vocab], after the soft cap
)

// Element types of ports.
const (
	Float16 = "fp16"
	Int32   = "int32"
)

// Port is an input or output of a chunk.
type Port struct {
	Name  string `json:"name"`  // in the Core ML model
	Value string `json:"value"` // on the host
	DType string `json:"dtype"`
	Shape []int  `json:"shape"`
}

const cachePrefix = "cache."

// IsCache reports whether the port's value lasts from one step to the next.
func (p Port) IsCache() bool { return strings.HasPrefix(p.Value, cachePrefix) }

// Part is one half of a K/V pair.
type Part string

// The halves.
const (
	Key   Part = "K"
	Value Part = "V"
)

// Parts lists both halves.
var Parts = [2]Part{Key, Value}

// KV names the value that holds one layer's keys or values, without padding:
// [1,heads,cache rows,width] when decoding, and [1,heads,N,width] in prefill.
func KV(part Part, layer int) string { return string(part) + "." + strconv.Itoa(layer) }

// kvPortName is the contract's name for shared K/V: E2B's layer numbers, whatever the model.
func kvPortName(part Part, sliding bool) string {
	if sliding {
		return "kv13_" + strings.ToLower(string(part))
	}
	return "kv14_" + strings.ToLower(string(part))
}

// cacheStem is a cache's port name without "_in" or "_out".
func cacheStem(part Part, sliding bool) string {
	if sliding {
		return string(part) + "_sliding"
	}
	return string(part) + "_full"
}

func cacheValue(chunk, stem string) string { return cachePrefix + chunk + "." + stem }

// Chunk is one Core ML model: a run of layers.
type Chunk struct {
	Name    string `json:"name"`              // of its .mlpackage and .mlmodelc
	Layers  [2]int `json:"layers"`            // half-open
	Weights string `json:"weights,omitempty"` // prefill: the decode chunk with the same weight file
	Inputs  []Port `json:"inputs"`
	Outputs []Port `json:"outputs"`
}

// Package is the chunk's folder in the bundle.
func (c *Chunk) Package() string { return c.Name + ".mlpackage" }

// Compiled is the folder of the chunk as Apple's compiler leaves it.
func (c *Chunk) Compiled() string { return c.Name + ".mlmodelc" }

// Holds reports whether the layer is one of the chunk's.
func (c *Chunk) Holds(layer int) bool { return c.Layers[0] <= layer && layer < c.Layers[1] }

// Adopt gives a chunk of another tool's bundle the ports that its model
// declares, bound by the contract's names. It ignores their Value fields.
func (c *Chunk) Adopt(inputs, outputs []Port) error {
	c.Inputs, c.Outputs = slices.Clone(inputs), slices.Clone(outputs)
	for i, in := range c.Inputs {
		c.Inputs[i].Value = c.contractValue(in.Name, "_in")
	}
	for i, out := range c.Outputs {
		c.Outputs[i].Value = c.contractValue(out.Name, "_out")
	}
	for _, in := range c.Inputs {
		returned := func(out Port) bool {
			return out.Value == in.Value && out.DType == in.DType && slices.Equal(out.Shape, in.Shape)
		}
		if in.IsCache() && !slices.ContainsFunc(c.Outputs, returned) {
			return badinput.Errorf("%s takes the cache %s %v but has no output like it; convert the model again", c.Name, in.Name, in.Shape)
		}
	}
	return nil
}

func (c *Chunk) contractValue(name, suffix string) string {
	stem := strings.TrimSuffix(name, suffix)
	for _, part := range Parts {
		if stem == cacheStem(part, true) || stem == cacheStem(part, false) {
			return cacheValue(c.Name, stem)
		}
	}
	return stem
}

func (p Port) String() string { return fmt.Sprintf("%s %s%v", p.Name, p.DType, p.Shape) }
