// The activations for NEON, step for step as on amd64. simd.go documents the functions.

#include "go_asm.h"
#include "textflag.h"
#include "macros_arm64.h"

#define LOW  16
#define HIGH 17
#define ONE  18

#define CONSTANT(at, v) ADD $(at), R2, R4; VLD1R (R4), [v.S4]

// CONSTANTS loads the expConstants at R2.
#define CONSTANTS \
	CONSTANT(expConstants_low, V16);       \
	CONSTANT(expConstants_high, V17);      \
	CONSTANT(expConstants_one, V18);       \
	CONSTANT(expConstants_log2e, V19);     \
	CONSTANT(expConstants_ln2High, V20);   \
	CONSTANT(expConstants_ln2Low, V21);    \
	CONSTANT(expConstants_taylor, V22);    \
	CONSTANT(expConstants_taylor+4, V23);  \
	CONSTANT(expConstants_taylor+8, V24);  \
	CONSTANT(expConstants_taylor+12, V25); \
	CONSTANT(expConstants_taylor+16, V26); \
	CONSTANT(expConstants_taylor+20, V27)

// HORNER sets to = from*V0 + term.
#define HORNER(from, term, to) VMOV term.B16, to.B16; VFMLA V0.S4, from.S4, to.S4

// SPLIT takes x in V0, and leaves the integer n in V1 and e^r - 1 in V0.
#define SPLIT \
	FMAX(LOW, 0, 0);            \
	FMIN(HIGH, 0, 0);           \
	FMUL(19, 0, 1);             \
	FCVTNS(1, 1);               \
	SCVTF(1, 2);                \
	VFMLS V20.S4, V2.S4, V0.S4; \
	VFMLS V21.S4, V2.S4, V0.S4; \
	HORNER(V22, V23, V2);       \
	HORNER(V2, V24, V3);        \
	HORNER(V3, V25, V2);        \
	HORNER(V2, V26, V3);        \
	HORNER(V3, V27, V2);        \
	FMUL(0, 0, 3);              \
	FMLA(3, 2, 0)

// POWER turns the integer n into the float 2^n.
#define POWER(n) VSHL $23, n.S4, n.S4; VADD V18.S4, n.S4, n.S4

// EXP sets V0 to e^V0. It scales by 2^n in two halves, since n may lie beyond
// the range of exponents.
#define EXP \
	SPLIT;                    \
	FADD(ONE, 0, 0);          \
	SSHR1(1, 2);              \
	VSUB V2.S4, V1.S4, V1.S4; \
	POWER(V1);                \
	POWER(V2);                \
	FMUL(1, 0, 0);            \
	FMUL(2, 0, 0)

#define STORE_AND_REPEAT VST1.P [V0.S4], 16(R0); SUBS $4, R3; BNE loop

TEXT ·expSIMD(SB), NOSPLIT, $0-32
	MOVD dst+0(FP), R0
	MOVD x+8(FP), R1
	MOVD n+16(FP), R3
	MOVD c+24(FP), R2
	CONSTANTS

loop:
	VLD1.P 16(R1), [V0.S4]
	EXP
	STORE_AND_REPEAT
	RET

// tanh |x| is m / (m + 2) with m = e^2|x| - 1, which keeps its precision near 0.
TEXT ·tanhSIMD(SB), NOSPLIT, $0-32
	MOVD  dst+0(FP), R0
	MOVD  x+8(FP), R1
	MOVD  n+16(FP), R3
	MOVD  c+24(FP), R2
	CONSTANTS
	CONSTANT(expConstants_saturated, V17)
	FADD(ONE, ONE, 28)
	VMOVI $1, V29.B16
	VSHL  $31, V29.S4, V29.S4 // the sign bit

loop:
	VLD1.P 16(R1), [V0.S4]
	VAND   V29.B16, V0.B16, V4.B16
	VEOR   V4.B16, V0.B16, V0.B16
	FADD(0, 0, 0)
	SPLIT
	POWER(V1)
	FSUB(ONE, 1, 2)
	FMLA(1, 0, 2)
	FADD(28, 2, 1)
	FDIV(1, 2, 0)
	VORR   V4.B16, V0.B16, V0.B16
	STORE_AND_REPEAT
	RET

TEXT ·gateSIMD(SB), NOSPLIT, $0-40
	MOVD  dst+0(FP), R0
	MOVD  x+8(FP), R1
	MOVD  n+16(FP), R3
	MOVD  c+24(FP), R2
	FMOVS linear+32(FP), F28
	FMOVS cubic+36(FP), F29
	VDUP  V28.S[0], V28.S4
	VDUP  V29.S[0], V29.S4
	CONSTANTS

loop:
	VLD1.P 16(R1), [V4.S4]
	FMAX(LOW, 4, 1)         // keeps the square finite, as cubic may be 0
	FMIN(HIGH, 1, 1)
	FMUL(1, 1, 0)
	HORNER(V29, V28, V2)
	FMUL(1, 2, 0)
	EXP
	FADD(ONE, 0, 0)
	FDIV(0, 4, 0)
	STORE_AND_REPEAT
	RET
