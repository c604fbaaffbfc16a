// Package interp evaluates a MIL program on the CPU. It computes each op in
// float32 and rounds the result to the op's declared type, which for fp16 is
// how the Neural Engine is reported to behave.
//
// It executes what is written: no optimisation looks at a name, and a fused op
// rounds wherever its parts would. [Load] turns the ops into a graph of a few
// primitives, and fuses RMS norms, attention and masked cache updates. That
// graph is compiled, for each set of wanted outputs, into steps over one reused
// arena. Reshapes, slices, transposes and tiles become strided views; weights
// stay packed; a cache is updated where it lies. [Options.Plain] turns all of
// that off. The two ways differ only in the order of sums, in the sign of zero,
// and in that fused attention need not read a key or value that a mask hides
// with -inf, so a NaN there may go unnoticed.
//
// It cannot run states, control flow, slice_update, convolutions other than
// 1x1, or palettes of vectors. Integers are held in float32, so they must stay
// within ±2^24.
package interp
