package testenv

import (
	"os"
	"os/exec"
	"testing"
)

// Emulator is the qemu-user program that runs the tests, or "". The kernel
// cannot start a foreign binary, so a child process must go through it too.
func Emulator() string { return os.Getenv("ANESPLIT_EMULATOR") }

// Self is the command that runs this test binary again.
func Self(tb testing.TB, args ...string) *exec.Cmd {
	if emulator := Emulator(); emulator != "" {
		return exec.CommandContext(tb.Context(), emulator, append([]string{os.Args[0]}, args...)...)
	}
	return exec.CommandContext(tb.Context(), os.Args[0], args...)
}

// FaultAddresses skips a test that reads past the end of a mapped file, where it cannot recover from that.
func FaultAddresses(tb testing.TB) {
	tb.Helper()
	if Emulator() != "" {
		tb.Skip("skipped: qemu-user does not report a fault's address")
	}
}
