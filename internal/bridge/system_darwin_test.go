package bridge

import (
	"errors"
	"path/filepath"
	"slices"
	"testing"
)

// These tests use the real frameworks, and need no Neural Engine.

func open(t *testing.T) *Bridge {
	t.Helper()
	b, err := Open()
	if err != nil {
		t.Fatal(err)
	}
	return b
}

func TestSurfaceAndArrayShareMemory(t *testing.T) {
	b, shape := open(t), []int{1, 3, 32}
	surface, err := b.NewSurface(3, 32)
	if err != nil {
		t.Fatal(err)
	}
	defer b.ReleaseSurface(surface)
	array, err := b.NewSurfaceArray(surface, shape)
	if err != nil {
		t.Fatal(err)
	}
	defer b.Release(array)
	memory, err := b.LockSurface(surface, 0)
	if err != nil {
		t.Fatal(err)
	}
	memory[2*surface.RowBytes] = 42
	if err := b.UnlockSurface(surface, 0); err != nil {
		t.Fatal(err)
	}
	var l Layout
	if b.ReadLayout(array, &l); l.Type != Float16 || !slices.Equal(l.Shape, shape) {
		t.Fatalf("layout is %+v", l)
	}
	var got byte
	err = b.ReadArray(array, func(memory []byte) error {
		got = memory[2*l.Strides[1]*Float16.Size()]
		return nil
	})
	if err != nil || got != 42 {
		t.Errorf("read %d, %v; want 42", got, err)
	}
}

func TestMissingModelIsAnNSError(t *testing.T) {
	_, err := open(t).LoadModel(filepath.Join(t.TempDir(), "absent.mlmodelc"), CPUOnly)
	if e, ok := errors.AsType[*Error](err); !ok || e.Domain == "" || e.Description == "" {
		t.Errorf("got %v", err)
	}
}

func TestProcessFacts(t *testing.T) {
	if dir, err := open(t).CachesDir(); err != nil || filepath.Base(dir) != "Caches" {
		t.Errorf("CachesDir = %q, %v", dir, err)
	}
	if bytes, err := PhysFootprint(); err != nil || bytes < 1<<20 || bytes > 1<<32 {
		t.Errorf("PhysFootprint = %d, %v", bytes, err)
	}
}
