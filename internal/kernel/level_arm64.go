package kernel

// NEON, with its fp16 conversions, is part of every arm64 CPU.
func detect() instructionSet { return simd }
