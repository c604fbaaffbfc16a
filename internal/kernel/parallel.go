package kernel

import "runtime"

// Threads returns how many workers a request for threads gets: every core for
// 0 or less, and never more than GOMAXPROCS.
func Threads(threads int) int {
	cores := runtime.GOMAXPROCS(0)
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
// For may be called concurrently and from within fn. It allocates nothing, but
// a closure passed to it lives on the heap: hot callers build theirs once.
func For(threads, n int, fn func(worker, i int)) {
	for i := range n {
		fn(0, i)
	}
}
