// Stream answers a question from a bundle, printing each token as it comes.
//
//	go run . BUNDLE "Why is the sea salty?"
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/signal"
	goruntime "runtime"

	"github.com/anesplit/anesplit/runtime"
	"github.com/anesplit/anesplit/runtime/cpu"
)

func main() {
	interpret := flag.Bool("cpu", goruntime.GOOS != "darwin", "use the interpreter, not Core ML")
	maxTokens := flag.Int("max-tokens", 128, "stop after this many tokens")
	flag.Parse()
	if flag.NArg() != 2 {
		fmt.Fprintln(os.Stderr, "usage: stream [-cpu] [-max-tokens N] BUNDLE QUESTION")
		os.Exit(2)
	}
	var opts runtime.Options // the zero value means the Neural Engine
	if *interpret {
		opts.Backend = cpu.New(cpu.Options{})
	}
	if err := answer(flag.Arg(0), opts, flag.Arg(1), *maxTokens); err != nil {
		fmt.Fprintln(os.Stderr, "stream:", err)
		os.Exit(1)
	}
}

func answer(bundle string, opts runtime.Options, question string, maxTokens int) error {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	defer stop()
	model, err := runtime.Open(ctx, bundle, opts)
	if err != nil {
		return err
	}
	messages := []runtime.Message{{Role: "user", Content: question}}
	_, err = model.Chat(ctx, messages, runtime.GenerateOptions{MaxTokens: maxTokens}, func(t runtime.Token) error {
		_, err := fmt.Print(t.Text)
		return err
	})
	fmt.Println()
	return errors.Join(err, model.Close())
}
