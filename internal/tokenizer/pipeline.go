package tokenizer

import (
	"errors"
	"fmt"
	"strings"

	"golang.org/x/text/unicode/norm"
)

// spaceMark is how Gemma's vocabulary spells a space.
const spaceMark = "▁"

// A stage is a normalizer, pre-tokenizer, post-processor or decoder as the file
// describes it. Its type decides which fields are used.
type stage struct {
	Type string

	Normalizers, Pretokenizers, Processors, Decoders []*stage // of a Sequence

	Pattern           struct{ String, Regex string }
	Content, Behavior string
	Invert            bool
	IndividualDigits  bool  `json:"individual_digits"`
	AddPrefixSpace    bool  `json:"add_prefix_space"`
	UseRegex          *bool `json:"use_regex"`

	Single        []struct{ SpecialToken *struct{ ID string } }
	SpecialTokens map[string]struct{ IDs []int } `json:"special_tokens"`
}

// steps flattens sequences.
func (s *stage) steps() []*stage {
	if s == nil {
		return nil
	}
	if s.Type != "Sequence" {
		return []*stage{s}
	}
	var steps []*stage
	for _, list := range [][]*stage{s.Normalizers, s.Pretokenizers, s.Processors, s.Decoders} {
		for _, step := range list {
			steps = append(steps, step.steps()...)
		}
	}
	return steps
}

func (s *stage) replaces(old, with string) bool {
	return s.Type == "Replace" && s.Pattern.String == old && s.Content == with
}

// A pipeline is all that happens around the BPE model.
type pipeline struct {
	nfc, markSpaces bool
	splitters       []splitter
	byteLevel       bool
	bos             int
}

func unsupported(part string, s *stage) error {
	return fmt.Errorf("this %s step of the %s is not supported; the tokenizers of Gemma, Llama 3, Qwen3 and SmolLM2 are", s.Type, part)
}

func newPipeline(f *file) (pipeline, error) {
	p := pipeline{bos: none}
	for _, s := range f.normalizer.steps() {
		switch {
		case s.Type == "NFC":
			p.nfc = true
		case s.replaces(" ", spaceMark):
			p.markSpaces = true
		default:
			return p, unsupported("normalizer", s)
		}
	}
	for _, s := range f.preTokenizer.steps() {
		if !p.addPreTokenizer(s) {
			return p, unsupported("pre-tokenizer", s)
		}
	}
	for _, s := range f.postProcessor.steps() {
		if !p.addPostProcessor(s) {
			return p, unsupported("post-processor", s)
		}
	}
	for _, s := range f.decoding.steps() {
		gemma := s.replaces(spaceMark, " ") || s.Type == "ByteFallback" || s.Type == "Fuse"
		if p.byteLevel && s.Type != "ByteLevel" || !p.byteLevel && !gemma {
			return p, unsupported("decoder", s)
		}
	}
	if p.byteLevel == p.markSpaces || p.markSpaces && !f.byteFallback {
		return p, errors.New("the tokenizer is neither byte-level BPE nor Gemma's BPE with byte fallback, the two kinds that are supported")
	}
	return p, nil
}

func (p *pipeline) addPreTokenizer(s *stage) bool {
	const maxSplitters = 8
	if p.byteLevel || len(p.splitters) == maxSplitters {
		return false // a later step would see the text in the byte alphabet
	}
	switch {
	case s.Type == "Split" && !s.Invert && s.Pattern.String == " " && p.markSpaces:
		// The normalizer leaves no space to split at.
	case s.Type == "Split" && !s.Invert && s.Behavior == "Isolated" && patterns[s.Pattern.Regex] != nil:
		p.splitters = append(p.splitters, patterns[s.Pattern.Regex])
	case s.Type == "Digits":
		p.splitters = append(p.splitters, digits(s.IndividualDigits))
	case s.Type == "ByteLevel" && !s.AddPrefixSpace:
		p.byteLevel = true
		if s.UseRegex == nil || *s.UseRegex {
			p.splitters = append(p.splitters, gpt2Word)
		}
	default:
		return false
	}
	return true
}

// addPostProcessor notes a leading token. Tokens after the text, such as the
// EOS that training scripts add, have no place in a prompt.
func (p *pipeline) addPostProcessor(s *stage) bool {
	if s.Type != "TemplateProcessing" {
		return s.Type == "ByteLevel" // which only moves offsets
	}
	if len(s.Single) < 2 || s.Single[0].SpecialToken == nil {
		return true
	}
	ids := s.SpecialTokens[s.Single[0].SpecialToken.ID].IDs
	if len(ids) != 1 || ids[0] < 0 || s.Single[1].SpecialToken != nil {
		return false
	}
	p.bos = ids[0]
	return true
}

func (p *pipeline) normalize(text string) string {
	if p.nfc {
		text = norm.NFC.String(text)
	}
	if p.markSpaces {
		text = strings.ReplaceAll(text, " ", spaceMark)
	}
	return text
}

// split calls word with each part of text that is merged on its own.
func (p *pipeline) split(text string, word func(string)) { splitWith(p.splitters, text, word) }

func splitWith(splitters []splitter, text string, word func(string)) {
	if len(splitters) == 0 {
		word(text)
		return
	}
	for len(text) > 0 {
		n := splitters[0](text)
		splitWith(splitters[1:], text[:n], word)
		text = text[n:]
	}
}
