package progress_test

import (
	"fmt"

	"github.com/anesplit/anesplit/progress"
)

func ExampleFunc() {
	// Give such a function as the Progress option of a conversion, a download or a verification.
	var show progress.Func = func(e progress.Event) {
		if e.Total > 0 {
			fmt.Printf("%s: %d%%\n", e.Stage, 100*e.Done/e.Total)
		}
	}
	show.Report(progress.Event{Stage: "converting", Done: 1 << 20, Total: 4 << 20, Bytes: true})
	// Output: converting: 25%
}
