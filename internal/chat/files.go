package chat

import (
	"bytes"
	"encoding/json"
	"path/filepath"
	"strings"

	"github.com/anesplit/anesplit/internal/badinput"
	"github.com/anesplit/anesplit/internal/textfile"
)

const (
	// MaxTemplateSize is the largest template that is read. Gemma 4's has 17 kB.
	MaxTemplateSize = 1 << 20
	// maxConfigSize leaves room for the added tokens: Gemma 3's take 1.2 MB.
	maxConfigSize = 8 << 20
)

// settings are the members of a JSON file, nil if there is no such file.
type settings map[string]json.RawMessage

func readSettings(path string) (s settings, err error) {
	if textfile.Exists(path) {
		err = textfile.ReadJSON(path, maxConfigSize, &s)
	}
	return s, err
}

func readConfig(dir string) (settings, error) {
	return readSettings(filepath.Join(dir, "tokenizer_config.json"))
}

// specialTokens returns the template's variables such as bos_token. Older files
// write each as an object.
func (s settings) specialTokens() map[string]string {
	tokens := map[string]string{}
	for name, raw := range s {
		var token struct{ Content string }
		if strings.HasSuffix(name, "_token") && (json.Unmarshal(raw, &token.Content) == nil || json.Unmarshal(raw, &token) == nil) && token.Content != "" {
			tokens[name] = token.Content
		}
	}
	return tokens
}

// FindTemplate returns the chat template of the model in dir, or "" if it has
// none. It looks in chat_template.jinja, chat_template.json and
// tokenizer_config.json, in that order. Of a list of named templates it takes
// "default". The result has no byte-order mark, and its lines end in "\n".
func FindTemplate(dir string) (string, error) {
	config, err := readConfig(dir)
	if err != nil {
		return "", err
	}
	return findTemplate(dir, config)
}

func findTemplate(dir string, config settings) (string, error) {
	path := filepath.Join(dir, "chat_template.jinja")
	if textfile.Exists(path) {
		if source, err := textfile.Read(path, MaxTemplateSize); err != nil || len(bytes.TrimSpace(source)) > 0 {
			return string(source), err
		}
	}
	path = filepath.Join(dir, "chat_template.json")
	processor, err := readSettings(path)
	if err != nil {
		return "", err
	}
	if source, err := processor.template(path); err != nil || source != "" {
		return source, err
	}
	return config.template(filepath.Join(dir, "tokenizer_config.json"))
}

func (s settings) template(path string) (string, error) {
	raw, ok := s["chat_template"]
	if !ok {
		return "", nil
	}
	var source string
	if json.Unmarshal(raw, &source) != nil {
		if source, ok = defaultTemplate(raw); !ok {
			return "", badinput.Errorf(`%s: "chat_template" is neither text nor a list with a template named "default"; save the one to use as chat_template.jinja`, path)
		}
	}
	if len(source) > MaxTemplateSize {
		return "", badinput.Errorf("%s: the chat template has %d bytes, above the limit of %d", path, len(source), MaxTemplateSize)
	}
	return string(textfile.Normalize([]byte(source))), nil
}

func defaultTemplate(raw json.RawMessage) (source string, ok bool) {
	var list []struct{ Name, Template string }
	if json.Unmarshal(raw, &list) == nil {
		for _, entry := range list {
			if entry.Name == "default" || len(list) == 1 {
				return entry.Template, true
			}
		}
	}
	var byName map[string]string
	if json.Unmarshal(raw, &byName) == nil {
		source, ok = byName["default"]
	}
	return source, ok
}
