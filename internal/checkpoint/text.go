package checkpoint

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/zeebo/xxh3"

	"github.com/anesplit/anesplit/internal/badinput"
	"github.com/anesplit/anesplit/internal/chat"
	"github.com/anesplit/anesplit/internal/textfile"
	"github.com/anesplit/anesplit/internal/tokenizer"
)

const (
	configName          = "config.json"
	generationName      = "generation_config.json"
	tokenizerName       = "tokenizer.json"
	tokenizerConfigName = "tokenizer_config.json"
	templateName        = "chat_template.jinja"

	maxConfigBytes = 8 << 20 // the largest in use is Gemma 3's tokenizer_config.json, at 1.2 MB
)

// File is a text file to be copied into a bundle, without byte-order mark or CRLF.
type File struct {
	Name string
	Size int64
	Read func() ([]byte, error)
}

func heldFile(name string, data []byte) File {
	return File{name, int64(len(data)), func() ([]byte, error) { return data, nil }}
}

// carry reads a config file and lists it in Files.
func (c *Checkpoint) carry(name string) ([]byte, error) {
	data, err := textfile.Read(c.path(name), maxConfigBytes)
	if err != nil {
		return nil, err
	}
	data = textfile.QuoteNonFinite(data)
	c.Files = append(c.Files, heldFile(name, data))
	return data, nil
}

// carryOptional is carry for a file that may be absent; it decodes it into v.
func (c *Checkpoint) carryOptional(name string, v any) error {
	if !textfile.Exists(c.path(name)) {
		return nil
	}
	data, err := c.carry(name)
	if err != nil {
		return err
	}
	return textfile.Decode(c.path(name), data, v)
}

func (c *Checkpoint) readText(headersOnly bool) (err error) {
	var generation, named map[string]any
	if err := c.carryOptional(generationName, &generation); err != nil {
		return err
	}
	if err := c.carryOptional(tokenizerConfigName, &named); err != nil {
		return err
	}
	if err := c.scanTokenizer(headersOnly); err != nil {
		return err
	}
	if c.template, err = chat.FindTemplate(c.Dir); err != nil {
		return err
	}
	if c.template != "" {
		c.Files = append(c.Files, heldFile(templateName, []byte(c.template)))
	}
	slices.SortFunc(c.Files, func(a, b File) int { return strings.Compare(a.Name, b.Name) })
	return c.findSpecialIDs(generation, named)
}

// scanTokenizer takes the size, the hash and the added tokens of tokenizer.json,
// and neither parses nor keeps the rest.
func (c *Checkpoint) scanTokenizer(headersOnly bool) error {
	path := c.path(tokenizerName)
	if !textfile.Exists(path) {
		if headersOnly {
			return nil
		}
		return badinput.Errorf("%s is missing; copy it from the model that this one was made from (tokenizer.model and vocab.json are not read)", path)
	}
	data, err := textfile.Read(path, tokenizer.MaxFileSize)
	if err != nil {
		return err
	}
	if c.added, err = addedTokens(data); err != nil && !headersOnly {
		return badinput.Errorf("%s is damaged (%w); download it again", path, err)
	}
	c.tokenizerHash = xxh3.Hash(data)
	c.Files = append(c.Files, File{tokenizerName, int64(len(data)), func() ([]byte, error) {
		data, err := textfile.Read(path, tokenizer.MaxFileSize)
		if err == nil && xxh3.Hash(data) != c.tokenizerHash {
			return nil, fmt.Errorf("%s changed while the checkpoint was open; try again", path)
		}
		return data, err
	}})
	return nil
}

// addedTokens decodes no further than the added_tokens field, which writers put
// before the vocabulary.
func addedTokens(data []byte) (map[string]int, error) {
	dec := json.NewDecoder(bytes.NewReader(data))
	if open, err := dec.Token(); err != nil || open != json.Delim('{') {
		return nil, errors.New("it does not hold a JSON object")
	}
	added := map[string]int{}
	for dec.More() {
		key, err := dec.Token()
		if err != nil {
			return nil, err
		}
		if key != "added_tokens" {
			if err := dec.Decode(new(json.RawMessage)); err != nil {
				return nil, err
			}
			continue
		}
		var tokens []struct {
			ID      int    `json:"id"`
			Content string `json:"content"`
		}
		err = dec.Decode(&tokens)
		for _, t := range tokens {
			added[t.Content] = t.ID
		}
		return added, err
	}
	return added, nil
}

// CheckText loads the tokenizer and tries the template, so that no bundle is
// written that could not be prompted. A large tokenizer takes a good part of a
// second, so callers run this beside other work.
func (c *Checkpoint) CheckText() error {
	_, err := c.Format()
	return err
}

// Format is CheckText for a caller that wants the tokenizer and the template.
func (c *Checkpoint) Format() (*chat.Format, error) {
	format, err := chat.Open(c.Dir)
	if err != nil {
		return nil, err
	}
	// Added tokens may lie beyond the embedding, as Gemma 3 1B's image token
	// does; an ordinary token there means that the tokenizer is another model's.
	words := format.Tokenizer
	for id := c.Spec.Vocab; id < words.Size(); id++ {
		token := words.Token(id)
		if _, added := c.added[token]; token != "" && !added {
			return nil, badinput.Errorf("%s has %d tokens, but the model has embeddings for %d; use the tokenizer that it was trained with", c.path(tokenizerName), words.Size(), c.Spec.Vocab)
		}
	}
	if err := tryTemplate(format); err != nil {
		return nil, badinput.Errorf("%s: %w; correct it, or put the base model's %s there", c.Dir, err, templateName)
	}
	return format, nil
}

// tryTemplate renders the shortest conversation, with a system message if the
// template insists on one. Any text is valid Jinja, a saved error page included,
// so the user's words must also come out.
func tryTemplate(format *chat.Format) error {
	if !format.HasTemplate() {
		return nil
	}
	const words = "271828" // digits survive a filter that changes case or escapes
	messages := []chat.Message{{Role: "system", Content: "Be brief."}, {Role: "user", Content: words}}
	text, err := format.Render(chat.Conversation{Messages: messages[1:]})
	if err != nil || !strings.Contains(text, words) {
		text, err = format.Render(chat.Conversation{Messages: messages})
	}
	if err == nil && !strings.Contains(text, words) {
		return fmt.Errorf("the chat template leaves out the user's message, and gives %.40q", text)
	}
	return err
}
