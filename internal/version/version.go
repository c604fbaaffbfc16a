// Package version says which release of anesplit is running.
package version

import "runtime/debug"

const module = "github.com/anesplit/anesplit"

// String is the module's version as Go stamps it: a tag, or a pseudo-version
// that names the commit. It is "devel" in a build without that information.
func String() string {
	info, ok := debug.ReadBuildInfo()
	if !ok {
		return "devel"
	}
	for _, m := range append([]*debug.Module{&info.Main}, info.Deps...) {
		if m.Path == module && m.Version != "" && m.Version != "(devel)" {
			return m.Version
		}
	}
	return "devel"
}
