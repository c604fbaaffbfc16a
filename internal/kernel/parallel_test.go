package kernel

import (
	"errors"
	"runtime"
	"runtime/debug"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

func TestForConcurrentAndNested(t *testing.T) {
	var callers sync.WaitGroup
	for threads := range 6 {
		callers.Go(func() {
			for n := range 100 {
				visits := make([]atomic.Int32, n)
				inUse := make([]atomic.Bool, Threads(threads))
				For(threads, n, func(worker, i int) {
					if inUse[worker].Swap(true) {
						t.Errorf("two calls share worker %d", worker)
					}
					For(0, 3, func(_, j int) { visits[i].Add(1 << (4 * j)) })
					inUse[worker].Store(false)
				})
				for i := range visits {
					if got := visits[i].Load(); got != 0x111 {
						t.Errorf("index %d of %d has visits %#x, want 0x111", i, n, got)
					}
				}
			}
		})
	}
	callers.Wait()
}

// onHelper runs fn on a helper, in a loop whose caller waits for it to start.
func onHelper(fn func()) {
	started := make(chan struct{})
	var once sync.Once
	For(2, 2, func(worker, _ int) {
		if worker == 0 {
			<-started
			return
		}
		once.Do(func() { close(started); fn() })
	})
}

func TestForWakesHelpersAndWaitsForThem(t *testing.T) {
	for range 5 {
		time.Sleep(10 * spinTime)
		finished := false
		onHelper(func() { time.Sleep(10 * spinTime); finished = true })
		if !finished {
			t.Fatal("For returned before its helper")
		}
	}
}

func TestForHandsFailuresToTheCaller(t *testing.T) {
	for range 2 * cores { // more often than there are helpers to lose
		if got := panicValue(func() { onHelper(func() { panic("boom") }) }); got != "boom" {
			t.Fatalf("recovered %v, want boom", got)
		}
		if got, _ := panicValue(func() { onHelper(runtime.Goexit) }).(error); !errors.Is(got, errGoexit) {
			t.Fatalf("recovered %v, want %v", got, errGoexit)
		}
	}
}

func TestForOutlastsItsHelpersWhenTheCallerPanics(t *testing.T) {
	started := make(chan struct{})
	finished := false
	got := panicValue(func() {
		For(2, 2, func(worker, _ int) {
			if worker == 0 {
				<-started
				panic("boom")
			}
			close(started)
			time.Sleep(10 * spinTime)
			finished = true
		})
	})
	if got != "boom" || !finished {
		t.Errorf("recovered %v with the helper finished: %v", got, finished)
	}
}

// A protected page stands in for a shrunken file, whose fault address qemu-user loses.
func TestMemoryFaultReachesTheCaller(t *testing.T) {
	const rows, cols = 512, 1024
	data := fenced[byte](t, rows*cols/2)
	if err := unix.Mprotect(data, unix.PROT_NONE); err != nil {
		t.Fatal(err)
	}
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))

	w := &Weights{Rows: rows, Cols: cols, Bits: 4, Data: data, Tables: make([]uint16, 16), GroupSize: rows}
	product := func() { w.MatVec(0, make([]float32, rows), make([]float32, cols)) }
	for _, fn := range []func(){product, func() { onHelper(product) }} {
		got := panicValue(fn)
		if _, ok := got.(interface{ Addr() uintptr }); !ok {
			t.Errorf("recovered %v, want a memory fault", got)
		}
	}
}

func TestDecodeStepKernelsDoNotAllocate(t *testing.T) {
	r := newRand()
	w4, w6 := randomWeights(t, r, 512, 256, 4, 32), randomWeights(t, r, 512, 256, 6, 32)
	cache, _ := randomCache(t, r, 512, 64)
	x, y := floats(t, r, 256), floats(t, r, 4*512)
	idle := func(_, _ int) {}
	// The race detector makes sync.Pool drop items at random, so the best run counts.
	for name, fn := range map[string]func(){
		"For":      func() { For(0, 8, idle) },
		"4 bits":   func() { w4.MatVec(0, y, x) },
		"6 bits":   func() { w6.MatVec(0, y, x) },
		"DotRows":  func() { DotRows(0, Dense(y, 4, 512), Dense(x, 4, 64), cache) },
		"AxpyRows": func() { AxpyRows(0, Dense(x, 4, 64), Dense(y, 4, 512), cache) },
		"vectors":  func() { Scale(x, x, 0.5); Tanh(x[:9], x) },
	} {
		allocs := testing.AllocsPerRun(1, fn)
		for try := 0; try < 50 && allocs > 0; try++ {
			allocs = testing.AllocsPerRun(1, fn)
		}
		if allocs > 0 {
			t.Errorf("%s allocates %v times", name, allocs)
		}
	}
}
