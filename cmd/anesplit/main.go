// Command anesplit converts a language model's checkpoint to Core ML chunks for
// Apple's Neural Engine, proves the result right, and runs it.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"syscall"

	"github.com/anesplit/anesplit/internal/badinput"
	"github.com/anesplit/anesplit/internal/termtext"
)

const (
	exitFailed   = 1 // a check or a run
	exitBadInput = 2
)

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	// The first signal cancels the work, which cleans up; a second one ends the process.
	context.AfterFunc(ctx, stop)
	a := &app{stdin: os.Stdin, stdout: os.Stdout, stderr: os.Stderr, getenv: os.Getenv}
	os.Exit(a.execute(ctx, os.Args[1:]))
}

// execute runs a command line and returns its exit code.
func (a *app) execute(ctx context.Context, args []string) int {
	root := a.rootCommand()
	root.SetArgs(args)
	cmd, err := root.ExecuteContextC(ctx)
	a.endProgress()
	switch {
	case err == nil:
		return 0
	case errors.Is(err, context.Canceled):
		err = errors.New("interrupted")
	case !a.started:
		err = badinput.Errorf("%w\nRun '%s --help' for usage", err, cmd.CommandPath())
	}
	fmt.Fprintln(a.stderr, "anesplit:", termtext.Safe(err.Error()))
	if badinput.Is(err) {
		return exitBadInput
	}
	return exitFailed
}
