package kernel

import (
	"errors"
	"runtime"
	"runtime/debug"
	"sync"
	"sync/atomic"
	"time"
)

// cores is read once, so that scratch space sized by [Threads] stays large enough.
var cores = runtime.GOMAXPROCS(0)

// spinTime is how long a goroutine polls before it sleeps. It covers the small
// ops between two matrix products, and is about what a wake-up would cost.
const spinTime = 100 * time.Microsecond

// Threads returns how many workers a request for threads gets: every core for
// 0 or less, and never more than GOMAXPROCS was at start-up.
func Threads(threads int) int {
	if threads <= 0 {
		return cores
	}
	return min(threads, cores)
}

// For calls fn(worker, i) for every i in [0, n) on up to [Threads](threads)
// workers, the caller among them, and returns when all are done. worker is
// below that count and is never shared by two running calls, so it can index
// scratch space. A panic or memory fault in fn is raised again in the caller.
//
// For may be called concurrently and from within fn; it then uses whichever
// helpers are idle. It allocates nothing, but a closure passed to it lives on
// the heap: hot callers build theirs once.
func For(threads, n int, fn func(worker, i int)) { run(threads, n, taskFunc(fn)) }

type task interface{ do(worker, i int) }

type taskFunc func(worker, i int)

func (f taskFunc) do(worker, i int) { f(worker, i) }

// loop is one call of run.
type loop struct {
	task    task
	n       int64
	next    atomic.Int64 // the first index that nobody has taken
	workers atomic.Int32 // worker numbers given out
	members atomic.Int32 // the caller, and the helpers that were invited and have not left
	done    chan struct{}
	failure atomic.Pointer[any]
}

var loops pool[loop]

func run(threads, n int, t task) {
	wanted := min(Threads(threads), n) - 1
	if wanted <= 0 {
		for i := range n {
			t.do(0, i)
		}
		return
	}
	l := loops.get()
	if l.done == nil {
		l.done = make(chan struct{}, 1)
	}
	l.task, l.n = t, int64(n)
	l.next.Store(0)
	l.workers.Store(0)
	l.members.Store(1)
	defer l.finish() // also on a panic: no helper may outlive the call
	for _, h := range helpers() {
		if wanted > 0 && h.invite(l) {
			wanted--
		}
	}
	l.work(0)
}

func (l *loop) work(worker int) {
	for i := l.next.Add(1) - 1; i < l.n; i = l.next.Add(1) - 1 {
		l.task.do(worker, int(i))
	}
}

// finish waits for the helpers that have started. It withdraws the other
// invitations, so a helper that the system is not running delays nobody.
func (l *loop) finish() {
	l.next.Store(l.n)
	for _, h := range helpers() {
		if h.slot.Load() == l && h.slot.CompareAndSwap(l, nil) {
			l.members.Add(-1)
		}
	}
	spin(func() bool { return l.members.Load() == 1 })
	if l.members.Add(-1) != 0 {
		<-l.done
	}
	failure := l.failure.Swap(nil)
	l.task = nil
	loops.put(l)
	if failure != nil {
		panic(*failure)
	}
}

// helper is a goroutine that joins one loop at a time.
type helper struct {
	slot   atomic.Pointer[loop] // nil if idle, busy if working, else an invitation
	asleep atomic.Bool
	wake   chan struct{}
	_      [104]byte // keeps the slots of two helpers in different cache lines
}

var (
	busy    = new(loop)
	helpers = sync.OnceValue(startHelpers)
)

func startHelpers() []*helper {
	all := make([]*helper, cores-1)
	for i := range all {
		all[i] = &helper{wake: make(chan struct{}, 1)}
		go all[i].serve()
	}
	return all
}

func (h *helper) invite(l *loop) bool {
	l.members.Add(1)
	if !h.slot.CompareAndSwap(nil, l) {
		l.members.Add(-1)
		return false
	}
	if h.asleep.Load() && h.asleep.CompareAndSwap(true, false) {
		h.wake <- struct{}{}
	}
	return true
}

func (h *helper) serve() {
	debug.SetPanicOnFault(true)
	for {
		if !spin(func() bool { return h.slot.Load() != nil }) {
			h.sleep()
		}
		if l := h.slot.Load(); l != nil && h.slot.CompareAndSwap(l, busy) {
			h.join(l)
		}
	}
}

func (h *helper) sleep() {
	h.asleep.Store(true)
	// Whoever clears the flag decides: an inviter sends a wake-up, we need none.
	if h.slot.Load() == nil || !h.asleep.CompareAndSwap(true, false) {
		<-h.wake
	}
}

var errGoexit = errors.New("kernel: a parallel task called runtime.Goexit")

func (h *helper) join(l *loop) {
	returned := false
	defer func() {
		exiting := false
		if !returned {
			failure := recover()
			if exiting = failure == nil; exiting {
				failure = errGoexit
			}
			l.failure.CompareAndSwap(nil, &failure)
			l.next.Store(l.n)
		}
		h.slot.Store(nil)
		if l.members.Add(-1) == 0 {
			l.done <- struct{}{}
		}
		if exiting {
			go h.serve()
		}
	}()
	l.work(int(l.workers.Add(1)))
	returned = true
}

// spin polls ready for up to spinTime, and reports whether it came true.
func spin(ready func() bool) bool {
	var start time.Time
	for {
		for range 64 {
			if ready() {
				return true
			}
			pause()
		}
		if start.IsZero() {
			start = time.Now()
		} else if time.Since(start) > spinTime {
			return false
		}
	}
}
