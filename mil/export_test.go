package mil

import (
	"maps"
	"slices"
)

// Kinds lists the op table, so that a test can demand a case for every entry.
func Kinds() []string { return slices.Sorted(maps.Keys(opTable)) }
