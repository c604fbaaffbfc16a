package runtime

import (
	"fmt"
	"os"
	"strings"

	"github.com/anesplit/anesplit/internal/bridge"
)

// processMemory returns the memory that the system cannot take back from this process, so not
// the mapped weights, and the name of that measure. Both are empty where it is unknown.
func processMemory() (bytes int64, kind string) {
	if bytes, err := bridge.PhysFootprint(); err == nil {
		return bytes, "phys_footprint"
	}
	status, _ := os.ReadFile("/proc/self/status")
	_, line, _ := strings.Cut(string(status), "RssAnon:")
	if _, err := fmt.Sscan(line, &bytes); err != nil {
		return 0, ""
	}
	return bytes << 10, "anonymous"
}
