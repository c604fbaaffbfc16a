// Conversions and vector arithmetic for NEON. simd.go documents the functions.

#include "go_asm.h"
#include "textflag.h"
#include "macros_arm64.h"

TEXT ·pause(SB), NOSPLIT, $0-0
	YIELD
	RET

// NEXT ends a loop over the R3 values left, eight at a time.
#define NEXT(label) SUBS $8, R3; BNE label

// ROUND rounds V0 and V1 to fp16, to nearest even.
#define ROUND FCVTN(0, 0); FCVTN(1, 1); FCVTL(0, 0); FCVTL(1, 1)

TEXT ·halfToFloatSIMD(SB), NOSPLIT, $0-24
	MOVD dst+0(FP), R0
	MOVD src+8(FP), R1
	MOVD n+16(FP), R3

loop:
	VLD1.P 16(R1), [V1.H8]
	WIDEN(1, 0, 1)
	VST1.P [V0.S4, V1.S4], 32(R0)
	NEXT(loop)
	RET

TEXT ·floatToHalfSIMD(SB), NOSPLIT, $0-24
	MOVD dst+0(FP), R0
	MOVD src+8(FP), R1
	MOVD n+16(FP), R3

loop:
	VLD1.P 32(R1), [V0.S4, V1.S4]
	FCVTN(0, 0)
	FCVTN2(1, 0)
	VST1.P [V0.H8], 16(R0)
	NEXT(loop)
	RET

TEXT ·bfloatToFloatSIMD(SB), NOSPLIT, $0-24
	MOVD  dst+0(FP), R0
	MOVD  src+8(FP), R1
	MOVD  n+16(FP), R3
	VMOVI $0, V3.B16

loop:
	VLD1.P 16(R1), [V2.H8]
	VZIP1  V2.H8, V3.H8, V0.H8
	VZIP2  V2.H8, V3.H8, V1.H8
	VST1.P [V0.S4, V1.S4], 32(R0)
	NEXT(loop)
	RET

TEXT ·roundHalfSIMD(SB), NOSPLIT, $0-16
	MOVD x+0(FP), R0
	MOVD n+8(FP), R3

loop:
	VLD1   (R0), [V0.S4, V1.S4]
	ROUND
	VST1.P [V0.S4, V1.S4], 32(R0)
	NEXT(loop)
	RET

#define ELEMENTWISE(OP, loop, store) \
loop:                               \
	VLD1.P (R1)(R4), [V0.S4, V1.S4]; \
	VLD1.P (R2)(R5), [V2.S4, V3.S4]; \
	OP(2, 0, 0);                     \
	OP(3, 1, 1);                     \
	CBZ    R6, store;                \
	ROUND;                           \
store:                              \
	VST1.P [V0.S4, V1.S4], 32(R0);   \
	NEXT(loop);                      \
	RET

TEXT ·elementwiseSIMD(SB), NOSPLIT, $0-57
	MOVD  dst+8(FP), R0
	MOVD  a+16(FP), R1
	MOVD  b+24(FP), R2
	MOVD  n+32(FP), R3
	MOVD  aStep+40(FP), R4
	MOVD  bStep+48(FP), R5
	MOVBU half+56(FP), R6
	LSL   $5, R4
	LSL   $5, R5
	MOVD  op+0(FP), R7
	CMP   $const_OpSub, R7
	BLT   add
	BEQ   sub
	CMP   $const_OpMul, R7
	BEQ   mul
	ELEMENTWISE(FDIV, div, storeDiv)
	ELEMENTWISE(FADD, add, storeAdd)
	ELEMENTWISE(FSUB, sub, storeSub)
	ELEMENTWISE(FMUL, mul, storeMul)

TEXT ·axpySIMD(SB), NOSPLIT, $0-28
	MOVD  y+0(FP), R0
	MOVD  x+8(FP), R1
	MOVD  n+16(FP), R3
	FMOVS alpha+24(FP), F4
	VDUP  V4.S[0], V4.S4

loop:
	VLD1   (R0), [V0.S4, V1.S4]
	VLD1.P 32(R1), [V2.S4, V3.S4]
	FMUL(4, 2, 2)
	FMUL(4, 3, 3)
	FADD(2, 0, 0)
	FADD(3, 1, 1)
	VST1.P [V0.S4, V1.S4], 32(R0)
	NEXT(loop)
	RET

#define PRODUCT(low, high) \
	VLD1.P 32(R1), [V16.S4, V17.S4]; \
	VLD1.P 32(R2), [V18.S4, V19.S4]; \
	FMLA(18, 16, low);               \
	FMLA(19, 17, high)

TEXT ·dotSIMD(SB), NOSPLIT, $0-28
	MOVD  a+0(FP), R1
	MOVD  b+8(FP), R2
	MOVD  n+16(FP), R3
	REDUCE(PRODUCT)
	FMOVS F0, ret+24(FP)
	RET

#define VALUE(low, high) VLD1.P 32(R1), [V16.S4, V17.S4]; FADD(16, low, low); FADD(17, high, high)

TEXT ·sumSIMD(SB), NOSPLIT, $0-20
	MOVD  x+0(FP), R1
	MOVD  n+8(FP), R3
	REDUCE(VALUE)
	FMOVS F0, ret+16(FP)
	RET

TEXT ·maxSIMD(SB), NOSPLIT, $0-20
	MOVD x+0(FP), R1
	MOVD n+8(FP), R3
	VLD1 (R1), [V0.S4, V1.S4]

loop:
	VLD1.P 32(R1), [V2.S4, V3.S4]
	FMAX(2, 0, 0)
	FMAX(3, 1, 1)
	NEXT(loop)
	FMAX(1, 0, 0)
	FMAXV(0, 0)
	FMOVS  F0, ret+16(FP)
	RET

// Both searches shift the sign out, and shift back at the end.
TEXT ·maxAbsSIMD(SB), NOSPLIT, $0-20
	MOVD  x+0(FP), R1
	MOVD  n+8(FP), R3
	VMOVI $0, V0.B16

loop:
	VLD1.P 32(R1), [V2.S4, V3.S4]
	VSHL   $1, V2.S4, V2.S4
	VSHL   $1, V3.S4, V3.S4
	VUMAX  V3.S4, V2.S4, V2.S4
	VUMAX  V2.S4, V0.S4, V0.S4
	NEXT(loop)
	UMAXV(0, 0)
	VMOV   V0.S[0], R0
	LSR    $1, R0
	MOVW   R0, ret+16(FP)
	RET

TEXT ·maxAbs16SIMD(SB), NOSPLIT, $0-18
	MOVD  x+0(FP), R1
	MOVD  n+8(FP), R3
	VMOVI $0, V0.B16

loop:
	VLD1.P 16(R1), [V2.H8]
	VSHL   $1, V2.H8, V2.H8
	VUMAX  V2.H8, V0.H8, V0.H8
	NEXT(loop)
	UMAXV16(0, 0)
	VMOV   V0.H[0], R0
	LSR    $1, R0
	MOVH   R0, ret+16(FP)
	RET
