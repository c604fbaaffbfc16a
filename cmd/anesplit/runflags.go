package main

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/spf13/cobra"

	"github.com/anesplit/anesplit/internal/badinput"
	"github.com/anesplit/anesplit/runtime"
)

type runFlags struct {
	runtime.GenerateOptions
	model          modelFlags
	prompt, system string
	hasPrompt      bool
	ids            []int
	raw, asJSON    bool
	logitsPath     string
}

func (r *runFlags) register(cmd *cobra.Command) {
	f := cmd.Flags()
	f.SortFlags = false
	f.StringVarP(&r.prompt, "prompt", "p", "", "the user's message (default: read stdin, or chat if it is a terminal)")
	f.StringVar(&r.system, "system", "", "a system message")
	f.BoolVar(&r.raw, "raw", false, "continue the text as it is, with no chat template")
	f.Var(idsFlag(&r.ids), "ids", "feed these token ids as they are, such as 2,5,9")
	f.VarP(maxTokensFlag(&r.MaxTokens), "max-tokens", "n", "most tokens to generate (default: until the model stops or the context is full)")
	f.Float64Var(&r.Temperature, "temperature", 0, "0 is greedy (default 0, or 1 with --top-k or --top-p)")
	f.IntVar(&r.TopK, "top-k", 0, "sample among this many of the likeliest tokens")
	f.Float64Var(&r.TopP, "top-p", 1, "sample among the likeliest tokens that have this much probability")
	f.Uint64Var(&r.Seed, "seed", 0, "makes sampling repeatable (default: random)")
	r.model.register(cmd)
	f.Var(pathFlag("file", &r.logitsPath), "dump-logits", "write the prompt's logits to a .npy file, as float32 [tokens, vocabulary]")
	jsonFlag(cmd, &r.asJSON)
}

// resolve checks the flags against each other, and fills in the defaults that depend on others.
func (r *runFlags) resolve(given func(flag string) bool) error {
	r.hasPrompt = given("prompt")
	if !given("temperature") && (r.TopK != 0 || r.TopP != 1) {
		r.Temperature = 1
	}
	if !given("seed") {
		r.Seed = uint64(rand.Uint32()) // small enough for any JSON reader to keep exact
	}
	r.model.noPrefill = r.model.noPrefill || r.logitsPath != "" // only decode gives every position's logits
	switch {
	case r.ids != nil && (r.hasPrompt || r.system != ""):
		return badinput.Errorf("--ids is the whole prompt; give it without --prompt and --system")
	case r.raw && r.system != "":
		return badinput.Errorf("--system is part of the chat template, which --raw turns off; give only one")
	case r.hasPrompt && r.prompt == "" && !r.raw:
		return badinput.Errorf("--prompt is empty; give it some text")
	case !(r.TopP > 0 && r.TopP <= 1):
		return badinput.Errorf("--top-p is %v; it must be above 0 and at most 1", r.TopP)
	case !utf8.ValidString(r.prompt) || !utf8.ValidString(r.system):
		return badinput.Errorf("--prompt and --system must be UTF-8 text; check the shell's locale")
	}
	return r.Validate()
}

// idsFlag also reads a JSON array, as tokenize prints it.
func idsFlag(target *[]int) flagFunc {
	return flagFunc{"list", func(text string) error {
		*target = nil
		for field := range strings.SplitSeq(strings.Trim(text, "[] \n"), ",") {
			id, err := strconv.Atoi(strings.TrimSpace(field))
			if err != nil || id < 0 {
				return fmt.Errorf("%q is not a token id; write whole numbers with commas between, such as 2,5,9", field)
			}
			*target = append(*target, id)
		}
		return nil
	}}
}

// maxTokensFlag turns 0, which the library would take for "no limit", into its "none".
func maxTokensFlag(target *int) flagFunc {
	return flagFunc{"int", func(text string) error {
		n, err := strconv.Atoi(text)
		if err != nil || n < 0 {
			return errors.New("it must be a whole number, 0 or more")
		}
		if *target = n; n == 0 {
			*target = -1
		}
		return nil
	}}
}
