package split

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"hash"
	"slices"
	"sync"

	"golang.org/x/sync/errgroup"

	"github.com/anesplit/anesplit/internal/bundle"
	"github.com/anesplit/anesplit/internal/kernel"
	"github.com/anesplit/anesplit/internal/publish"
	"github.com/anesplit/anesplit/progress"
)

// A task makes a block of the bundle. Every byte's place is fixed beforehand, so
// tasks run in any order and the files come out the same.
type task func(*worker) error

// A worker is one goroutine's room for rows.
type worker struct{ values []float32 }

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
	tasksAhead = 4  // for each worker
)

// runTasks starts tasks in order, and none far ahead of the oldest that is still
// running. That bounds the blocks that wait in memory for their turn to be hashed.
func runTasks(ctx context.Context, jobs int, tasks []task) error {
	workers := min(kernel.Threads(jobs), maxWorkers)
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
		if oldest := started - tasksAhead*workers; oldest >= 0 && started < len(tasks) {
			select {
			case <-finished[oldest]:
			case <-running.Done():
			}
		}
		started++
		return started - 1
	}
	for range workers {
		group.Go(func() error {
			w := new(worker)
			for i := next(); i < len(tasks) && running.Err() == nil; i = next() {
				if err := tasks[i](w); err != nil {
					return err
				}
				close(finished[i])
			}
			return running.Err()
		})
	}
	return group.Wait()
}

// A meter counts the bytes of one stage.
type meter struct {
	mu     sync.Mutex
	event  progress.Event
	report progress.Func
}

func newMeter(report progress.Func, stage string, total int64) *meter {
	m := &meter{event: progress.Event{Stage: stage, Total: total, Bytes: true}, report: report}
	m.add(0)
	return m
}

func (m *meter) add(n int64) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.event.Done += n
	m.report.Report(m.event)
}

// A block is data for one place in a file.
type block struct {
	data   []byte
	pooled *[]byte // the buffer to recycle once data is hashed, if any
}

var buffers = sync.Pool{New: func() any { return new([]byte) }}

// newBlock returns size bytes of undefined content.
func newBlock(size int) block {
	buffer, _ := buffers.Get().(*[]byte)
	*buffer = slices.Grow((*buffer)[:0], size)
	return block{data: (*buffer)[:size], pooled: buffer}
}

// An output is a file of known size. Blocks go to the disk as they come, and
// through the hash in order.
type output struct {
	name  string
	size  int64
	file  *publish.File
	meter *meter

	mu      sync.Mutex
	waiting map[int64]block // by offset
	hashed  int64
	// The rest belongs to whoever has taken the block at offset hashed.
	hash    hash.Hash
	flushed int64
}

func newOutput(stage *publish.Stage, m *meter, name string, size int64) (*output, error) {
	file, err := stage.Create(name)
	if err != nil {
		return nil, err
	}
	return &output{name: name, size: size, file: file, meter: m, waiting: map[int64]block{}, hash: sha256.New()}, nil
}

// put takes over a block, and hashes whatever it was the last piece missing for.
func (o *output) put(offset int64, b block) error {
	const writeBackBytes = 16 << 20
	if len(b.data) == 0 {
		return nil
	}
	if _, err := o.file.WriteAt(b.data, offset); err != nil {
		return err
	}
	o.meter.add(int64(len(b.data)))
	o.mu.Lock()
	defer o.mu.Unlock()
	o.waiting[offset] = b
	for b, ok := o.waiting[o.hashed]; ok; b, ok = o.waiting[o.hashed] {
		delete(o.waiting, o.hashed)
		end := o.hashed + int64(len(b.data))
		o.mu.Unlock()
		o.hash.Write(b.data)
		if b.pooled != nil {
			buffers.Put(b.pooled)
		}
		if whole := end - end%writeBackBytes; whole > o.flushed {
			o.file.WriteBack(o.flushed, whole-o.flushed)
			o.flushed = whole
		}
		o.mu.Lock()
		o.hashed = end
	}
	return nil
}

// finish syncs and closes the file, which must have been filled without gap or overlap.
func (o *output) finish() (bundle.File, error) {
	if o.hashed != o.size || len(o.waiting) > 0 {
		return bundle.File{}, fmt.Errorf("internal error: %s got %d bytes in sequence and %d blocks besides, but was planned at %d",
			o.name, o.hashed, len(o.waiting), o.size)
	}
	return bundle.File{Size: o.size, SHA256: hex.EncodeToString(o.hash.Sum(nil))}, o.file.Close()
}
