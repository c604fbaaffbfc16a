package bundle

import (
	"math"
	"strings"
)

const (
	slidingLayer = "sliding_attention"
	fullLayer    = "full_attention"
)

// Config is model_config.json. Swift takes E2B's value for any key that is
// missing, without a word, so all are written.
type Config struct {
	ModelName    string `json:"model_name"`
	Architecture string `json:"architecture"`

	Hidden          int      `json:"hidden_size"`
	Vocab           int      `json:"vocab_size"`
	Layers          int      `json:"num_layers"`
	HiddenLayers    int      `json:"num_hidden_layers"`
	LayerTypes      []string `json:"layer_types"`
	SharedLayers    int      `json:"num_kv_shared_layers"`
	KVHeads         int      `json:"num_key_value_heads"`
	HeadDim         int      `json:"head_dim"`
	GlobalHeadDim   int      `json:"global_head_dim"`
	Context         int      `json:"context_length"`
	Window          int      `json:"sliding_window"`
	PerLayerWidth   int      `json:"per_layer_dim"`
	EmbedScale      float64  `json:"embed_scale"`
	PerLayerScale   float64  `json:"per_layer_embed_scale"`
	ProjectionScale float64  `json:"per_layer_model_projection_scale"`
	InputScale      float64  `json:"per_layer_input_scale"`
	BOS             int      `json:"bos_token_id"`
	EOS             int      `json:"eos_token_id"`
}

// Config returns the model_config.json that goes with the manifest.
func (m *Manifest) Config() Config {
	model := &m.Model
	c := Config{
		ModelName: model.Type, Architecture: strings.TrimSuffix(model.Type, "_text"),
		Hidden: model.Hidden, Vocab: model.Vocab, Layers: len(model.Layers), HiddenLayers: len(model.Layers),
		KVHeads: model.KVHeads, HeadDim: model.SlidingHeadDim, GlobalHeadDim: model.FullHeadDim,
		Context: model.Context, Window: model.Window, PerLayerWidth: model.PerLayerWidth,
		ProjectionScale: 1 / math.Sqrt(float64(model.Hidden)), InputScale: 1 / math.Sqrt2,
		EmbedScale: m.Embeddings[0].Scale, BOS: model.BOS, EOS: -1,
	}
	if len(m.Embeddings) > 1 {
		c.PerLayerScale = m.Embeddings[1].Scale
	}
	if len(model.StopIDs) > 0 {
		c.EOS = model.StopIDs[0]
	}
	for l, layer := range model.Layers {
		kind := fullLayer
		if layer.Sliding {
			kind = slidingLayer
		}
		c.LayerTypes = append(c.LayerTypes, kind)
		if layer.KVFrom != l {
			c.SharedLayers++
		}
	}
	return c
}

// Encode returns the content of model_config.json.
func (c Config) Encode() ([]byte, error) { return encodeJSON(ConfigFile, c) }
