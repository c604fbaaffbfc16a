// Package testenv finds what tests need from outside their package. The tests
// that need more than Go are skipped, with the reason, unless the environment
// provides it, as .ci/run does.
package testenv

import (
	"os"
	"path/filepath"
	"testing"
)

// Root is the top of the repository.
func Root(tb testing.TB) string {
	tb.Helper()
	dir, err := os.Getwd()
	for ; err == nil && dir != filepath.Dir(dir); dir = filepath.Dir(dir) {
		if _, err := os.Stat(filepath.Join(dir, "go.mod")); err == nil {
			return dir
		}
	}
	tb.Fatalf("no go.mod above the working directory (%v)", err)
	return ""
}

// Model is the folder of a checkpoint in testdata, such as "tiny-e2b".
func Model(tb testing.TB, name string) string {
	tb.Helper()
	return filepath.Join(Root(tb), "testdata", name)
}

// Shared is a path in the folder of third-party reference files, which are not
// part of the repository.
func Shared(tb testing.TB, elem ...string) string {
	tb.Helper()
	return filepath.Join(append([]string{Need(tb, "ANESPLIT_SHARED", "the folder of reference files")}, elem...)...)
}

// Python is an interpreter that has the packages of scripts/requirements.txt.
func Python(tb testing.TB) string {
	tb.Helper()
	return Need(tb, "ANESPLIT_PYTHON", "a Python that has scripts/requirements.txt")
}

// Network skips the test unless it may download from the Hugging Face Hub.
func Network(tb testing.TB) {
	tb.Helper()
	Need(tb, "ANESPLIT_NETWORK", "1, to allow downloads")
}

// Need is the value of an environment variable without which tb cannot run.
func Need(tb testing.TB, variable, meaning string) string {
	tb.Helper()
	value := os.Getenv(variable)
	if value == "" {
		tb.Skipf("skipped: set %s to %s", variable, meaning)
	}
	return value
}
