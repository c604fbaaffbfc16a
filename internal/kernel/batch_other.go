//go:build !amd64

package kernel

func dotNibbleQuadsAVX512(_ *float32, _ int, _ *byte, _ *float32, _ *uint16, _, _ int) {
	panic("kernel: no AVX-512 on this architecture")
}
