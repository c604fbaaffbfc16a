package tokenizer

import (
	"fmt"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"
)

// maxAddedLength bounds the work of looking for a token at each byte.
const maxAddedLength = 1024

// An addedToken is found in the text as a whole, before BPE.
type addedToken struct {
	Content                             string
	Special, Normalized, LStrip, RStrip bool
	SingleWord                          bool `json:"single_word"`
}

// addTokens numbers the tokens as the tokenizers library does, which ignores
// the ids in the file: the vocabulary's id, or else the next free one.
func (t *Tokenizer) addTokens(tokens []addedToken) error {
	t.added, t.addedIDs, t.size = make(map[int]addedToken, len(tokens)), make(map[string]int, len(tokens)), len(t.vocab.spans)
	for _, token := range tokens {
		if len(token.Content) > maxAddedLength {
			return fmt.Errorf("the added token %.40q has %d bytes, above the limit of %d", token.Content, len(token.Content), maxAddedLength)
		}
		if token.Content == "" {
			continue
		}
		id, known := t.ID(token.Content)
		if !known {
			id = t.size
			t.size++
		}
		t.added[id], t.addedIDs[token.Content] = token, id
		if token.Normalized {
			t.normalized.add(t.normalize(token.Content), id, token)
		} else {
			t.raw.add(token.Content, id, token)
		}
	}
	return nil
}

// A matcher finds added tokens, leftmost first and then longest.
type matcher struct {
	tokens  map[string]match
	lengths [256][]int // of the tokens that start with each byte, ascending
}

type match struct {
	id int
	addedToken
}

func (m *matcher) add(spelling string, id int, token addedToken) {
	if m.tokens == nil {
		m.tokens = map[string]match{}
	}
	m.tokens[spelling] = match{id, token}
	lengths := &m.lengths[spelling[0]]
	if i, found := slices.BinarySearch(*lengths, len(spelling)); !found {
		*lengths = slices.Insert(*lengths, i, len(spelling))
	}
}

func (m *matcher) longest(text string) (match, int) {
	for _, n := range slices.Backward(m.lengths[text[0]]) {
		if n <= len(text) {
			if found, ok := m.tokens[text[:n]]; ok {
				return found, n
			}
		}
	}
	return match{}, 0
}

// split calls token for each added token and between for the text around them.
func (m *matcher) split(text string, token func(id int), between func(string)) {
	done := 0
	for next := 0; next < len(text); {
		found, n := m.longest(text[next:])
		start, end := next, next+n
		next += max(n, 1)
		if n == 0 || found.SingleWord && insideWord(text, start, end) {
			continue
		}
		if found.LStrip && start > done {
			start = done + len(strings.TrimRightFunc(text[done:start], unicode.IsSpace))
		}
		if found.RStrip {
			end = run(text, max(end, done), unicode.IsSpace)
		}
		if start > done {
			between(text[done:start])
		}
		token(found.id)
		done = end
	}
	if done < len(text) {
		between(text[done:])
	}
}

func insideWord(text string, start, end int) bool {
	before, _ := utf8.DecodeLastRuneInString(text[:start])
	after, _ := utf8.DecodeRuneInString(text[end:])
	return isWordCharacter(before) || isWordCharacter(after)
}

// isWordCharacter is \w by the Unicode standard.
func isWordCharacter(r rune) bool {
	return unicode.In(r, unicode.L, unicode.M, unicode.Nd, unicode.Nl, unicode.Pc, unicode.Other_Alphabetic, unicode.Join_Control)
}
