// Package mlpackage moves MIL programs to and from Core ML's .mlpackage
// directories, on any operating system.
//
// [Open] reads a package and maps its weights. [Write] saves a program whose
// constants are in memory. To stream weights that do not fit in memory, fix
// their places with [NewLayout], fill the weight file in any order, and get the
// other files from [Encode]. The same program always gives the same bytes.
package mlpackage

// The files of a package that this package writes, relative to its directory.
const (
	ManifestPath = "Manifest.json"
	ModelPath    = "Data/com.apple.CoreML/model.mlmodel"
	WeightPath   = "Data/com.apple.CoreML/weights/weight.bin"
)

// Limits on what [Open] reads. A model of 2,000 ops uses about 2% of the
// decoded size, and less of the others.
const (
	maxManifestSize = 1 << 20
	maxModelSize    = 64 << 20
	maxDecodedSize  = 256 << 20 // the memory that the model's messages would take
	maxNesting      = 64        // of messages
	maxNameLength   = 1024
	maxRank         = 32
	maxBlobs        = 1 << 18
)
