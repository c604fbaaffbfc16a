package checkpoint

import (
	"maps"
	"path/filepath"
	"slices"
	"strings"

	"github.com/anesplit/anesplit/internal/arch"
	"github.com/anesplit/anesplit/internal/badinput"
	"github.com/anesplit/anesplit/internal/textfile"
	"github.com/anesplit/anesplit/safetensors"
)

const (
	adapterConfigName  = "adapter_config.json"
	adapterWeightsName = "adapter_model.safetensors"
)

// adapter is what a PEFT adapter does to the model, by canonical tensor name.
type adapter struct {
	updates      map[string]*lowRank
	replacements map[string]*safetensors.Tensor // modules_to_save, and saved embeddings
}

func (c *Checkpoint) openAdapter(dir string) (*adapter, error) {
	if filepath.Base(dir) == adapterWeightsName {
		dir = filepath.Dir(dir)
	}
	configPath, path := filepath.Join(dir, adapterConfigName), filepath.Join(dir, adapterWeightsName)
	if !textfile.Exists(configPath) {
		return nil, badinput.Errorf("%s is missing; --lora takes the folder that PEFT saved an adapter in", configPath)
	}
	config, err := readAdapterConfig(configPath)
	if err != nil {
		return nil, err
	}
	if !textfile.Exists(path) {
		return nil, badinput.Errorf("%s is missing; a PyTorch adapter_model.bin is not read, so save the adapter again with a current PEFT", path)
	}
	set, err := safetensors.OpenFiles(path)
	if err != nil {
		return nil, err
	}
	c.sets = append(c.sets, set)

	a := &adapter{updates: map[string]*lowRank{}, replacements: map[string]*safetensors.Tensor{}}
	for _, t := range set.Tensors() {
		if err := c.claim(a, t); err != nil {
			return nil, err
		}
	}
	if len(a.updates)+len(a.replacements) == 0 {
		return nil, badinput.Errorf("%s changes nothing in the text model: it targets only vision, audio or unused modules; convert without --lora, or check its target_modules", path)
	}
	if config.KeepsTied && c.Spec.TiedHead && (a.touches(arch.Embedding) || a.touches(arch.Head)) {
		return nil, badinput.Errorf("%s: ensure_weight_tying is not supported; %s", configPath, mergeWithPEFT)
	}
	for _, name := range slices.Sorted(maps.Keys(a.updates)) {
		if err := a.updates[name].prepare(config, c.target(name)); err != nil {
			return nil, err
		}
	}
	return a, nil
}

// target returns the weight with a name, which for a head not yet tied has the
// embedding's shape.
func (c *Checkpoint) target(name string) *weight {
	if name == arch.Head {
		name = arch.Embedding
	}
	return c.weights[name]
}

// splitAdapterName takes "base_model.model.M.lora_A.weight" apart into M and
// "lora_A". The role is empty for a tensor that is saved whole.
func splitAdapterName(stored string) (module, role string) {
	parts := strings.Split(strings.TrimPrefix(stored, "base_model.model."), ".")
	end := slices.IndexFunc(parts, func(part string) bool {
		return strings.HasPrefix(part, "lora_") || part == "base_layer" || part == "modules_to_save" || part == "weight"
	})
	if end < 0 || parts[len(parts)-1] == "bias" {
		return stored, "unknown"
	}
	if strings.HasPrefix(parts[end], "lora_") {
		role = parts[end]
	}
	return strings.Join(parts[:end], "."), role
}

// claim finds one of the adapter's tensors its place.
func (c *Checkpoint) claim(a *adapter, t *safetensors.Tensor) error {
	module, role := splitAdapterName(t.Name)
	name, text := canonical(module + ".weight")
	if !text || c.config.Unused(name) {
		return nil
	}
	w := c.target(name)
	known := slices.Contains([]string{"", "lora_A", "lora_B", "lora_embedding_A", "lora_embedding_B"}, role)
	switch {
	case !known:
		return badinput.Errorf("%s: tensor %s is not part of plain LoRA; %s", t.Path, t.Name, mergeWithPEFT)
	case w == nil:
		return badinput.Errorf("%s: tensor %s adapts %s, which this model lacks; use the base model that the adapter was trained on", t.Path, t.Name, name)
	case !t.DType.IsFloat():
		return badinput.Errorf("%s: tensor %s has type %.20s; save the adapter in BF16, F16 or F32", t.Path, t.Name, t.DType)
	case role == "" && !w.fits(t):
		return badinput.Errorf("%s: tensor %s has shape %v, but the model's has %v; if the adapter added tokens, %s", t.Path, t.Name, t.Shape, w.shape(), mergeWithPEFT)
	}
	var earlier *safetensors.Tensor
	if role == "" {
		earlier, a.replacements[name] = a.replacements[name], t
	} else {
		if a.updates[name] == nil {
			a.updates[name] = &lowRank{module: module, transposed: strings.HasPrefix(role, "lora_embedding_")}
		}
		if u := a.updates[name]; strings.HasSuffix(role, "A") {
			earlier, u.a = u.a, t
		} else {
			earlier, u.b = u.b, t
		}
	}
	if earlier != nil {
		return badinput.Errorf("%s: tensor %s duplicates %s; save one adapter to a folder", t.Path, t.Name, earlier.Name)
	}
	return nil
}

func (a *adapter) touches(name string) bool {
	return a.updates[name] != nil || a.replacements[name] != nil
}

// apply changes the weights. Adapting a tied head or embedding unties them, as
// each then differed from the other in training.
func (a *adapter) apply(weights map[string]*weight) {
	if head := weights[arch.Head]; head == weights[arch.Embedding] && (a.touches(arch.Head) || a.touches(arch.Embedding)) {
		untied := *head
		untied.name = arch.Head
		weights[arch.Head] = &untied
	}
	for name, t := range a.replacements {
		weights[name].stored = t
	}
	for name, update := range a.updates {
		weights[name].update = update
	}
}
