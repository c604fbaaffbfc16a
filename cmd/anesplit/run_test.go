package main

import (
	"bytes"
	"encoding/json"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/anesplit/anesplit/internal/bridge/bridgetest"
	"github.com/anesplit/anesplit/internal/kernel"
	"github.com/anesplit/anesplit/internal/testenv"
	"github.com/anesplit/anesplit/runtime"
	"github.com/anesplit/anesplit/runtime/cpu"
	"github.com/anesplit/anesplit/split"
)

func runnableBundle(t *testing.T, model string) string {
	t.Helper()
	dir := filepath.Join(t.TempDir(), "bundle")
	if _, err := split.Convert(t.Context(), testenv.Model(t, model), dir, split.Options{Context: 64, Bits: 16}); err != nil {
		t.Fatal(err)
	}
	return dir
}

// outputOf runs a command line in this process, where a test double can stand in for macOS.
func outputOf(t *testing.T, args ...string) string {
	t.Helper()
	var stdout, stderr strings.Builder
	a := &app{stdout: &stdout, stderr: &stderr, getenv: func(string) string { return "" }}
	if code := a.execute(t.Context(), args); code != 0 {
		t.Fatalf("%v: exit code %d: %s", args, code, &stderr)
	}
	return stdout.String()
}

func TestDumpedLogitsAreTheSameOnBothBackends(t *testing.T) {
	bridgetest.Install(t, cpu.New(cpu.Options{}), bridgetest.Options{Padded: true, IgnoreBackingEvery: 3})
	dir, path := runnableBundle(t, "tiny-llama"), filepath.Join(t.TempDir(), "logits.npy")
	if got := outputOf(t, "compile", dir) + outputOf(t, "compile", dir); !strings.HasPrefix(got, "Wrote ") || !strings.HasSuffix(got, ".mlmodelc is up to date\n") {
		t.Errorf("compiling twice printed %q", got)
	}
	var files [][]byte
	for _, backend := range []string{"cpu", "coreml"} {
		var result generation
		out := outputOf(t, "run", dir, "--backend", backend, "--ids", "2,5,9", "-n", "1", "--dump-logits", path, "--json")
		file, _ := os.ReadFile(path)
		if err := json.Unmarshal([]byte(out), &result); err != nil || result.Backend != backend || len(file) != 128+3*512*4 {
			t.Fatalf("got %s and %d bytes; %v", out, len(file), err)
		}
		last := kernel.Float32s(file[128:])[2*512:]
		if !bytes.HasPrefix(file, []byte("\x93NUMPY\x01\x00\x76\x00{'descr': '<f4', 'fortran_order': False, 'shape': (3, 512), } ")) ||
			last[result.IDs[0]] != slices.Max(last) {
			t.Errorf("the header is %q, and token %d was chosen", file[:128], result.IDs[0])
		}
		files = append(files, file)
	}
	if !bytes.Equal(files[0], files[1]) {
		t.Error("the files differ")
	}
}

func TestChatKeepsTurnsUntilReset(t *testing.T) {
	model, err := runtime.Open(t.Context(), runnableBundle(t, "tiny-e2b"), runtime.Options{Backend: cpu.New(cpu.Options{})})
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = model.Close() }()
	const question = "Tell me about Glass.\n"
	var stdout, stderr strings.Builder
	// The third question does not fit the context beside the first two turns.
	typed := strings.Repeat(question, 3) + "\n/reset\n" + strings.TrimSpace(question)
	r := &runner{app: &app{stdin: strings.NewReader(typed), stdout: &stdout, stderr: &stderr}, model: model}
	r.MaxTokens = 12
	if err := r.chat(t.Context()); err != nil {
		t.Fatal(err)
	}
	answers := strings.Split(stdout.String(), "\n")
	if want := "And if the Refraction be made out of Air into Water"; len(answers) != 4 || answers[0] != want || answers[2] != want ||
		strings.Count(stderr.String(), "context is 64") != 1 {
		t.Errorf("stdout:\n%s\nstderr:\n%s", &stdout, &stderr)
	}
}
