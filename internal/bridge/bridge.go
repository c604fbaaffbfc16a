// Package bridge makes the Objective-C calls behind the Core ML backend, without cgo.
//
// A System passes machine words to objc_msgSend and a few C functions. It is the only part that
// needs macOS. A Bridge turns Go values into those calls and keeps Cocoa's ownership rules, so
// that package bridgetest can check the rules on any platform. Decisions belong to the caller.
//
// An ID returned by a method whose name starts with New or Load is the caller's to Release.
package bridge

import (
	"runtime"
	"sync/atomic"
)

// An ID is a pointer to an Objective-C object; zero is nil.
type ID uintptr

// Args holds a call's arguments by value, so that passing them to a System allocates nothing.
type Args struct {
	Count int
	Words [5]uintptr
}

// A System is the Objective-C runtime with Core ML loaded. It is safe for concurrent use.
type System interface {
	// Class returns a class that Methods or the device constants name.
	Class(name string) ID
	// Send sends a message. failure is the NSError, if the method has one and set it.
	Send(to ID, m Method, args Args) (result uintptr, failure ID)
	// Call calls a C function. out is the word that it wrote, if it has an out parameter.
	Call(f Function, args Args) (result, out uintptr)
	// String returns an autoreleased NSString, or nil if text is not UTF-8.
	String(text string) ID
	// SurfaceKey returns kCVPixelBufferIOSurfacePropertiesKey.
	SurfaceKey() ID
	// NewBlock returns a block of two word-sized arguments, which may be called on any thread.
	NewBlock(f func(a, b uintptr)) ID
	ReleaseBlock(block ID)
	// Memory views memory that Go does not manage.
	Memory(address uintptr, size int) []byte
}

// A Bridge calls Foundation, Core Video and Core ML.
type Bridge struct{ sys System }

var substitute atomic.Pointer[Bridge]

// Open loads the frameworks and checks every selector. Off macOS, the error wraps
// errors.ErrUnsupported.
func Open() (*Bridge, error) {
	if b := substitute.Load(); b != nil {
		return b, nil
	}
	sys, err := openSystem()
	if err != nil {
		return nil, err
	}
	return &Bridge{sys}, nil
}

// Substitute makes Open use sys until restore is called. It is for tests.
func Substitute(sys System) (restore func()) {
	previous := substitute.Swap(&Bridge{sys})
	return func() { substitute.Store(previous) }
}

// A Pool is an autorelease pool. It ties the goroutine to its thread until it is drained,
// because pools belong to threads.
type Pool struct {
	bridge *Bridge
	token  uintptr
}

// Pool starts an autorelease pool. Only the methods that say so need the caller to hold one.
func (b *Bridge) Pool() Pool {
	runtime.LockOSThread()
	return Pool{b, b.call(PoolPush)}
}

// Drain releases what was autoreleased since the pool began.
func (p Pool) Drain() {
	p.bridge.call(PoolPop, p.token)
	runtime.UnlockOSThread()
}

// Release gives up the caller's ownership of the objects, skipping nil ones.
func (b *Bridge) Release(objects ...ID) {
	defer b.Pool().Drain() // a dealloc method may autorelease
	for _, object := range objects {
		b.send(object, ObjectRelease)
	}
}

func pack(words []uintptr) Args {
	args := Args{Count: len(words)}
	copy(args.Words[:], words)
	return args
}

func (b *Bridge) call(f Function, args ...uintptr) uintptr {
	result, _ := b.sys.Call(f, pack(args))
	return result
}

// word sends a message that returns a number or a pointer. As in Objective-C, nil answers zero.
func (b *Bridge) word(to ID, m Method, args ...uintptr) uintptr {
	result, _ := b.sys.Send(to, m, pack(args))
	return result
}

// send sends a message that returns an object or nothing.
func (b *Bridge) send(to ID, m Method, args ...uintptr) ID { return ID(b.word(to, m, args...)) }

// try sends a message that can fail. The NSError means something only when the result is nil.
func (b *Bridge) try(to ID, m Method, args ...uintptr) (ID, error) {
	result, failure := b.sys.Send(to, m, pack(args))
	if result == 0 {
		return 0, b.goError(failure, m)
	}
	return ID(result), nil
}

// class returns the class that declares m.
func (b *Bridge) class(m Method) ID { return b.sys.Class(Methods[m].Class) }
