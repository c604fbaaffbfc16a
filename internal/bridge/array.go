package bridge

import (
	"errors"
	"fmt"
)

// A Layout says where an MLMultiArray's elements lie.
type Layout struct {
	Type    DataType
	Shape   []int
	Strides []int // in elements
}

// ReadLayout fills l, reusing its slices.
func (b *Bridge) ReadLayout(array ID, l *Layout) {
	defer b.Pool().Drain()
	l.Type = DataType(b.word(array, ArrayDataType))
	l.Shape = b.integers(l.Shape[:0], b.send(array, ArrayShape))
	l.Strides = b.integers(l.Strides[:0], b.send(array, ArrayStrides))
}

// NewArray returns an MLMultiArray on the heap. Its contents are undefined.
func (b *Bridge) NewArray(t DataType, shape []int) (ID, error) {
	defer b.Pool().Drain()
	dims := b.newIntegers(shape)
	defer b.Release(dims)
	return b.try(b.send(b.class(ArrayInit), ObjectAlloc), ArrayInit, uintptr(dims), uintptr(t))
}

// ArrayMemory returns the first size bytes of an array from NewArray, valid until its release.
// On an array over a surface, dataPointer would lock the surface for good, and Core ML would
// no longer accept it as an output backing.
func (b *Bridge) ArrayMemory(array ID, size int) ([]byte, error) {
	defer b.Pool().Drain()
	address := b.word(array, ArrayDataPointer)
	if address == 0 {
		return nil, errors.New("MLMultiArray has no memory")
	}
	return b.sys.Memory(address, size), nil
}

// ReadArray passes the memory of any MLMultiArray to read, which must not keep or change it.
func (b *Bridge) ReadArray(array ID, read func(memory []byte) error) error {
	defer b.Pool().Drain()
	err := errors.New("MLMultiArray did not give its bytes")
	block := b.sys.NewBlock(func(address, size uintptr) {
		if address != 0 {
			err = read(b.sys.Memory(address, int(size)))
		}
	})
	defer b.sys.ReleaseBlock(block)
	b.send(array, ArrayGetBytes, uintptr(block)) // calls the block before it returns
	return err
}

// A Surface is an IOSurface-backed CVPixelBuffer of fp16 values.
type Surface struct {
	buffer   uintptr
	Rows     int
	RowBytes int // with padding
}

// NewSurface returns a surface whose contents are undefined. Free it with ReleaseSurface.
func (b *Bridge) NewSurface(rows, columns int) (Surface, error) {
	defer b.Pool().Drain()
	// An empty dictionary under this key asks for an IOSurface with default properties.
	properties := b.newDictionary(nil, nil)
	attributes := b.newDictionary([]ID{b.sys.SurfaceKey()}, []ID{properties})
	defer b.Release(properties, attributes)

	const defaultAllocator = 0
	args := []uintptr{defaultAllocator, uintptr(columns), uintptr(rows), HalfPixels, uintptr(attributes)}
	status, buffer := b.sys.Call(SurfaceCreate, pack(args))
	if err := videoError(SurfaceCreate, status); err != nil {
		return Surface{}, err
	}
	return Surface{buffer, rows, int(b.call(SurfaceBytesPerRow, buffer))}, nil
}

// ReleaseSurface gives up the caller's ownership of s.
func (b *Bridge) ReleaseSurface(s Surface) {
	defer b.Pool().Drain()
	b.call(SurfaceRelease, s.buffer)
}

// NewSurfaceArray returns an MLMultiArray that shares, and retains, s. The last dimension of
// shape must be the surface's columns, and the product of the others its rows.
func (b *Bridge) NewSurfaceArray(s Surface, shape []int) (ID, error) {
	defer b.Pool().Drain()
	dims := b.newIntegers(shape)
	defer b.Release(dims)
	blank := b.send(b.class(ArrayInitWithSurface), ObjectAlloc)
	return b.try(blank, ArrayInitWithSurface, s.buffer, uintptr(dims))
}

// LockSurface returns the memory of s, valid until UnlockSurface is called with the same flags:
// LockReadOnly or zero. A surface must be unlocked during a prediction.
func (b *Bridge) LockSurface(s Surface, flags uintptr) ([]byte, error) {
	if err := videoError(SurfaceLock, b.call(SurfaceLock, s.buffer, flags)); err != nil {
		return nil, err
	}
	address := b.call(SurfaceBaseAddress, s.buffer)
	if address == 0 {
		return nil, errors.Join(errors.New("CVPixelBuffer has no memory"), b.UnlockSurface(s, flags))
	}
	return b.sys.Memory(address, s.Rows*s.RowBytes), nil
}

// UnlockSurface undoes LockSurface.
func (b *Bridge) UnlockSurface(s Surface, flags uintptr) error {
	return videoError(SurfaceUnlock, b.call(SurfaceUnlock, s.buffer, flags))
}

// videoError reads a CVReturn, which fills only the low 32 bits of the result register.
func videoError(f Function, result uintptr) error {
	if status := int32(result); status != 0 {
		return fmt.Errorf("%s failed with status %d", Functions[f].Name, status)
	}
	return nil
}
