package split

import (
	"cmp"
	"context"
	"slices"
	"sync"

	"golang.org/x/sync/errgroup"

	"github.com/anesplit/anesplit/internal/kernel"
)

// A task makes a block of the bundle. Every byte's place is fixed beforehand, so
// tasks run in any order and the files come out the same.
type task func(*worker) error

// A worker runs tasks, one after another.
type worker struct {
	values []float32
	// rest, if the task sets it, only waits for the disk. It runs while the worker goes on.
	rest func() error
}

func (w *worker) floats(n int) []float32 {
	w.values = slices.Grow(w.values[:0], n)[:n]
	return w.values
}

// interleave merges lists so that they advance at the same pace. Hashing a file is
// serial and the disk has its own speed; this way both overlap with all the arithmetic.
func interleave(lists ...[]task) []task {
	type placed struct {
		task
		at float64
	}
	var all []placed
	for _, list := range lists {
		for i, t := range list {
			all = append(all, placed{t, float64(i) / float64(len(list))})
		}
	}
	slices.SortStableFunc(all, func(a, b placed) int { return cmp.Compare(a.at, b.at) })
	tasks := make([]task, len(all))
	for i, p := range all {
		tasks[i] = p.task
	}
	return tasks
}

const (
	maxWorkers = 16 // more would only wait for the hash, and take memory
	tasksAhead = 48 // enough for all of them, and to ride out a pause of the disk
)

// runTasks starts tasks in order, and none far ahead of the oldest that is still
// running. That bounds the blocks that wait in memory for their turn to be hashed.
func runTasks(ctx context.Context, jobs int, tasks []task) error {
	finished := make([]chan struct{}, len(tasks))
	for i := range finished {
		finished[i] = make(chan struct{})
	}
	group, running := errgroup.WithContext(ctx)
	var mu sync.Mutex
	started := 0
	next := func() int {
		mu.Lock()
		defer mu.Unlock()
		if oldest := started - tasksAhead; oldest >= 0 && started < len(tasks) {
			select {
			case <-finished[oldest]:
			case <-running.Done():
			}
		}
		started++
		return started - 1
	}
	for range min(kernel.Threads(jobs), maxWorkers) {
		group.Go(func() error {
			w := new(worker)
			for i := next(); i < len(tasks) && running.Err() == nil; i = next() {
				if err := tasks[i](w); err != nil {
					return err
				}
				if rest := w.rest; rest != nil {
					w.rest = nil
					group.Go(func() error {
						defer close(finished[i])
						return rest()
					})
				} else {
					close(finished[i])
				}
			}
			return running.Err()
		})
	}
	return group.Wait()
}
