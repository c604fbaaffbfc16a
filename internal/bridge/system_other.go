//go:build !darwin

package bridge

import (
	"errors"
	"fmt"
	"runtime"
)

var openSystem = func() (System, error) {
	return nil, fmt.Errorf("%w on %s", errors.ErrUnsupported, runtime.GOOS)
}

// PhysFootprint returns errors.ErrUnsupported: the measure is macOS's.
func PhysFootprint() (int64, error) { return 0, errors.ErrUnsupported }
