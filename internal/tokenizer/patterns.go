package tokenizer

import (
	"strings"
	"unicode"
	"unicode/utf8"
)

// A splitter returns the length of the first word of a text that is not empty.
// The families' regular expressions need a lookahead, which package regexp
// lacks, so each is written out as a function.
type splitter func(text string) int

const (
	gpt2Pattern  = `'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+`
	llamaPattern = `(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+`
	qwenPattern  = `(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+`
)

var patterns = map[string]splitter{gpt2Pattern: gpt2Word, llamaPattern: llamaWord(3), qwenPattern: llamaWord(1)}

func isNewline(r rune) bool { return r == '\r' || r == '\n' }
func isSymbol(r rune) bool {
	return !unicode.IsSpace(r) && !unicode.IsLetter(r) && !unicode.IsNumber(r)
}

// run returns where the characters of a class that begin at start end.
func run(text string, start int, class func(rune) bool) int {
	for i, r := range text[start:] {
		if !class(r) {
			return start + i
		}
	}
	return len(text)
}

// prefix returns the length of the first n characters.
func prefix(text string, n int) int {
	return run(text, 0, func(rune) bool { n--; return n >= 0 })
}

// spaced matches ` ?class+`.
func spaced(text string, class func(rune) bool) int {
	start := len(text) - len(strings.TrimPrefix(text, " "))
	if end := run(text, start, class); end > start {
		return end
	}
	return 0
}

func contraction(text string, equal func(a, b string) bool) int {
	if text[0] != '\'' {
		return 0
	}
	for _, ending := range []string{"'s", "'t", "'re", "'ve", "'m", "'ll", "'d"} {
		if n := prefix(text, len(ending)); equal(text[:n], ending) {
			return n
		}
	}
	return 0
}

// spaces matches `\s+(?!\S)|\s+`: a run leaves its last space to the next word.
func spaces(text string) int {
	end := run(text, 0, unicode.IsSpace)
	if _, last := utf8.DecodeLastRuneInString(text[:end]); end < len(text) && end > last {
		return end - last
	}
	return end
}

func gpt2Word(text string) int {
	if n := contraction(text, func(a, b string) bool { return a == b }); n > 0 {
		return n
	}
	for _, class := range []func(rune) bool{unicode.IsLetter, unicode.IsNumber, isSymbol} {
		if n := spaced(text, class); n > 0 {
			return n
		}
	}
	return spaces(text)
}

func llamaWord(maxDigits int) splitter {
	return func(text string) int {
		if n := contraction(text, strings.EqualFold); n > 0 {
			return n
		}
		first, size := utf8.DecodeRuneInString(text)
		if unicode.IsNumber(first) {
			return run(text[:prefix(text, maxDigits)], 0, unicode.IsNumber)
		}
		if !isNewline(first) {
			if end := run(text, size, unicode.IsLetter); end > size || unicode.IsLetter(first) {
				return end
			}
		}
		if n := spaced(text, isSymbol); n > 0 {
			return run(text, n, isNewline)
		}
		if i := strings.LastIndexAny(text[:run(text, 0, unicode.IsSpace)], "\r\n"); i >= 0 {
			return i + 1
		}
		return spaces(text)
	}
}

// digits parts numbers, or each of their digits, from the text around them.
func digits(individual bool) splitter {
	return func(text string) int {
		first, size := utf8.DecodeRuneInString(text)
		number := unicode.IsNumber(first)
		if number && individual {
			return size
		}
		return run(text, size, func(r rune) bool { return unicode.IsNumber(r) == number })
	}
}
