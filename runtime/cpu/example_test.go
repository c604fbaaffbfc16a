package cpu_test

import (
	"context"
	"fmt"
	"log"

	"github.com/anesplit/anesplit/runtime"
	"github.com/anesplit/anesplit/runtime/cpu"
)

func Example() {
	ctx := context.Background()
	model, err := runtime.Open(ctx, "gemma.bundle", runtime.Options{Backend: cpu.New(cpu.Options{})})
	if err != nil {
		log.Fatal(err)
	}
	defer func() { _ = model.Close() }()

	question := []runtime.Message{{Role: "user", Content: "Why is the sky blue?"}}
	answer, err := model.Chat(ctx, question, runtime.GenerateOptions{MaxTokens: 100}, nil)
	if err != nil {
		log.Print(err)
		return
	}
	fmt.Println(answer.Text)
}
