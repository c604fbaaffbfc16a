// Package chat turns text and conversations into a model's prompt: it finds the
// chat template, renders it as transformers does, and sees to the BOS.
package chat

import (
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"github.com/ardanlabs/jinja"

	"github.com/anesplit/anesplit/internal/badinput"
	"github.com/anesplit/anesplit/internal/tokenizer"
)

// ErrNoTemplate is the error of asking a base model for a chat prompt.
var ErrNoTemplate = badinput.Errorf("the model has no chat template, as is usual for a base model; give it plain text")

// A Message is one turn of plain text.
type Message struct {
	Role    string `json:"role"`
	Content string `json:"content"`
}

// A Conversation is what a template renders.
type Conversation struct {
	Messages []Message

	// NoGenerationPrompt leaves out the start of the model's next turn.
	NoGenerationPrompt bool

	parsed *jinja.Dict // takes the place of the fields above
}

// ParseConversation reads a JSON object that has "messages". Its members reach
// the template as they are, so it may hold "tools", tool calls, content parts,
// "add_generation_prompt" (true if absent) and switches like "enable_thinking".
// The exported fields of the result are not set.
func ParseConversation(data []byte) (Conversation, error) {
	v, err := parseJSON(data)
	if err != nil {
		return Conversation{}, badinput.Errorf("the conversation: %w", err)
	}
	if !v.IsDict() || !v.AsDict().Data["messages"].IsList() {
		return Conversation{}, badinput.Errorf(`a conversation is a JSON object with a "messages" array`)
	}
	for i, m := range v.AsDict().Data["messages"].AsList().Items {
		if !m.IsDict() || !m.AsDict().Data["role"].IsString() {
			return Conversation{}, badinput.Errorf(`message %d is not an object with a "role"`, i+1)
		}
	}
	return Conversation{parsed: v.AsDict()}, nil
}

func (c Conversation) variables() (map[string]jinja.Value, error) {
	messages := make([]jinja.Value, len(c.Messages))
	for i, m := range c.Messages {
		messages[i] = jinja.NewDict()
		messages[i].AsDict().Set("role", jinja.NewString(m.Role))
		messages[i].AsDict().Set("content", jinja.NewString(m.Content))
	}
	variables := map[string]jinja.Value{
		"messages": jinja.NewList(messages), "tools": jinja.None(), "documents": jinja.None(),
		"add_generation_prompt": jinja.NewBool(!c.NoGenerationPrompt),
	}
	if c.parsed != nil {
		for name, v := range c.parsed.Data {
			variables[name] = v
		}
	}
	if variables["messages"].AsList().Len() == 0 {
		return nil, badinput.Errorf("the conversation has no messages")
	}
	return variables, nil
}

// A Format is a model's way of writing prompts. It is safe for concurrent use.
type Format struct {
	Tokenizer *tokenizer.Tokenizer
	// BOS is the id that starts every prompt, or -1 if the model uses none.
	BOS int

	special  map[string]string
	template func() (*template, error) // nil for a base model
}

// Open reads the tokenizer and template of a checkpoint, or of a bundle's
// hf_model folder. A faulty template is reported when it is first rendered, so
// that plain text still works.
func Open(dir string) (*Format, error) {
	config, err := readConfig(dir)
	if err != nil {
		return nil, err
	}
	source, err := findTemplate(dir, config)
	if err != nil {
		return nil, err
	}
	tok, err := tokenizer.Load(filepath.Join(dir, "tokenizer.json"))
	if err != nil {
		return nil, err
	}
	f := &Format{Tokenizer: tok, special: config.specialTokens()}
	if source != "" {
		f.template = sync.OnceValues(func() (*template, error) { return compile(source) })
	}
	f.BOS = f.findBOS(string(config["add_bos_token"]) == "true" || strings.Contains(source, "bos_token"))
	if _, named := f.special["bos_token"]; !named && f.BOS >= 0 {
		f.special["bos_token"] = tok.Token(f.BOS)
	}
	return f, nil
}

// findBOS cannot go by bos_token alone: SmolLM2 names one and never adds it.
// Gemma 4 leaves its BOS to the template, but needs it in plain text too.
func (f *Format) findBOS(configured bool) int {
	if id, ok := f.Tokenizer.AddedBOS(); ok {
		return id
	}
	if id, ok := f.Tokenizer.ID(f.special["bos_token"]); ok && configured {
		return id
	}
	if id, ok := f.Tokenizer.ID("<bos>"); ok && f.Tokenizer.IsSpecial(id) {
		return id
	}
	return -1
}

// HasTemplate reports whether the model has a chat template.
func (f *Format) HasTemplate() bool { return f.template != nil }

// Text returns the ids of a plain prompt. They start with exactly one BOS if the
// model uses one, whether or not the text spells it out.
func (f *Format) Text(text string) []int {
	ids := f.Tokenizer.Encode(text)
	if f.BOS < 0 {
		return ids
	}
	for len(ids) > 0 && ids[0] == f.BOS {
		ids = ids[1:]
	}
	return slices.Insert(ids, 0, f.BOS)
}

// Render returns the template's text for a conversation.
func (f *Format) Render(c Conversation) (string, error) {
	if f.template == nil {
		return "", ErrNoTemplate
	}
	variables, err := c.variables()
	if err != nil {
		return "", err
	}
	for name, token := range f.special {
		if _, set := variables[name]; !set {
			variables[name] = jinja.NewString(token)
		}
	}
	t, err := f.template()
	if err != nil {
		return "", badinput.Errorf("the chat template cannot be read: %w", err)
	}
	text, err := t.render(variables)
	if err != nil {
		return "", badinput.Errorf("the chat template failed: %w", err)
	}
	return text, nil
}

// Prompt returns the ids of a conversation, with the BOS as Text gives it.
func (f *Format) Prompt(c Conversation) ([]int, error) {
	text, err := f.Render(c)
	if err != nil {
		return nil, err
	}
	return f.Text(text), nil
}
