// Package progress is how anesplit's libraries, which never print, tell their
// caller how far a long job has come.
package progress

// Event is the state of one stage of a job. Stages follow one another; within
// a stage, Done grows toward Total.
type Event struct {
	Stage string // such as "converting"
	Done  int64
	Total int64 // 0 if unknown
	Bytes bool  // Done and Total count bytes, not steps
}

// Func receives events. It may be called from any goroutine, and should return quickly.
type Func func(Event)

// Report calls f, if there is one.
func (f Func) Report(e Event) {
	if f != nil {
		f(e)
	}
}
