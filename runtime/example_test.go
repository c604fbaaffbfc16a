package runtime_test

import (
	"context"
	"fmt"
	"log"
	"os"
	"path/filepath"
	"slices"

	"github.com/anesplit/anesplit/runtime"
	"github.com/anesplit/anesplit/runtime/cpu"
	"github.com/anesplit/anesplit/split"
)

// Convert the test model, and stream its answer from the interpreter. On a Mac, leave out the
// backend to use the Neural Engine.
func Example() {
	ctx := context.Background()
	dir, err := os.MkdirTemp("", "example")
	if err != nil {
		log.Panic(err)
	}
	defer func() { _ = os.RemoveAll(dir) }()
	bundle := filepath.Join(dir, "bundle")
	if _, err := split.Convert(ctx, "../testdata/tiny-e2b", bundle, split.Options{Context: 128, Bits: 16}); err != nil {
		log.Panic(err)
	}

	model, err := runtime.Open(ctx, bundle, runtime.Options{Backend: cpu.New(cpu.Options{})})
	if err != nil {
		log.Panic(err)
	}
	defer func() { _ = model.Close() }()
	question := []runtime.Message{{Role: "user", Content: "Tell me about Glass."}}
	_, err = model.Chat(ctx, question, runtime.GenerateOptions{MaxTokens: 12}, func(t runtime.Token) error {
		_, err := fmt.Print(t.Text)
		return err
	})
	if err != nil {
		log.Panic(err)
	}
	// Output: And if the Refraction be made out of Air into Water
}

// Each turn passes the whole conversation, and computes only what the cache lacks.
func ExampleModel_Chat() {
	ctx := context.Background()
	model, err := runtime.Open(ctx, "gemma4-e2b", runtime.Options{})
	if err != nil {
		log.Panic(err)
	}
	defer func() { _ = model.Close() }()

	opts := runtime.GenerateOptions{Sampling: runtime.Sampling{Temperature: 1, TopK: 64, TopP: 0.95}}
	var messages []runtime.Message
	for _, question := range []string{"Why is the sky blue?", "And sunsets?"} {
		messages = append(messages, runtime.Message{Role: "user", Content: question})
		answer, err := model.Chat(ctx, messages, opts, nil)
		if err != nil {
			log.Panic(err)
		}
		fmt.Println(answer.Text)
		messages = append(messages, runtime.Message{Role: "assistant", Content: answer.Text})
	}
}

// A decoding loop of one's own: this one never picks the same token twice running.
func ExampleModel_Feed() {
	ctx := context.Background()
	model, err := runtime.Open(ctx, "gemma4-e2b", runtime.Options{})
	if err != nil {
		log.Panic(err)
	}
	defer func() { _ = model.Close() }()

	ids := []int{2}
	for range 20 {
		if err := model.Feed(ctx, ids); err != nil {
			log.Panic(err)
		}
		logits, err := model.Logits()
		if err != nil {
			log.Panic(err)
		}
		logits[ids[0]] = slices.Min(logits)
		ids[0] = slices.Index(logits, slices.Max(logits))
	}
	fmt.Println(model.Tokens())
}
