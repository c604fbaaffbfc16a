// The activations for AVX2, step for step as on arm64. simd.go documents the functions.

#include "go_asm.h"
#include "textflag.h"

#define LOW  Y15
#define HIGH Y14
#define ONE  Y13

// CONSTANTS loads what stays in registers from the expConstants at DX.
#define CONSTANTS \
	VBROADCASTSS expConstants_low(DX), LOW;     \
	VBROADCASTSS expConstants_high(DX), HIGH;   \
	VBROADCASTSS expConstants_one(DX), ONE;     \
	VBROADCASTSS expConstants_log2e(DX), Y12;   \
	VBROADCASTSS expConstants_ln2High(DX), Y11; \
	VBROADCASTSS expConstants_ln2Low(DX), Y10;  \
	XORL         AX, AX

#define HORNER(i) VBROADCASTSS (expConstants_taylor+4*i)(DX), Y3; VFMADD213PS Y3, Y0, Y2

// SPLIT takes x in Y0, and leaves the integer n in Y1 and e^r - 1 in Y0.
// The operand order of the clamps lets a NaN through.
#define SPLIT \
	VMAXPS       Y0, LOW, Y0;                  \
	VMINPS       Y0, HIGH, Y0;                 \
	VMULPS       Y12, Y0, Y1;                  \
	VCVTPS2DQ    Y1, Y1;                       \
	VCVTDQ2PS    Y1, Y2;                       \
	VFNMADD231PS Y11, Y2, Y0;                  \
	VFNMADD231PS Y10, Y2, Y0;                  \
	VBROADCASTSS expConstants_taylor(DX), Y2;  \
	HORNER(1);                                 \
	HORNER(2);                                 \
	HORNER(3);                                 \
	HORNER(4);                                 \
	HORNER(5);                                 \
	VMULPS       Y0, Y0, Y3;                   \
	VFMADD231PS  Y3, Y2, Y0

// POWER turns the integer n into the float 2^n.
#define POWER(n) VPSLLD $23, n, n; VPADDD ONE, n, n

// EXP sets Y0 to e^Y0. It scales by 2^n in two halves, since n may lie beyond
// the range of exponents.
#define EXP \
	SPLIT;              \
	VADDPS ONE, Y0, Y0; \
	VPSRAD $1, Y1, Y2;  \
	VPSUBD Y2, Y1, Y1;  \
	POWER(Y1);          \
	POWER(Y2);          \
	VMULPS Y1, Y0, Y0;  \
	VMULPS Y2, Y0, Y0

#define STORE_AND_REPEAT VMOVUPS Y0, (DI)(AX*4); ADDQ $8, AX; CMPQ AX, CX; JLT loop; VZEROUPPER

TEXT ·expSIMD(SB), NOSPLIT, $0-32
	MOVQ dst+0(FP), DI
	MOVQ x+8(FP), SI
	MOVQ n+16(FP), CX
	MOVQ c+24(FP), DX
	CONSTANTS

loop:
	VMOVUPS (SI)(AX*4), Y0
	EXP
	STORE_AND_REPEAT
	RET

// tanh |x| is m / (m + 2) with m = e^2|x| - 1, which keeps its precision near 0.
TEXT ·tanhSIMD(SB), NOSPLIT, $0-32
	MOVQ         dst+0(FP), DI
	MOVQ         x+8(FP), SI
	MOVQ         n+16(FP), CX
	MOVQ         c+24(FP), DX
	CONSTANTS
	VBROADCASTSS expConstants_saturated(DX), HIGH
	VADDPS       ONE, ONE, Y9
	VPCMPEQD     Y8, Y8, Y8
	VPSLLD       $31, Y8, Y8 // the sign bit

loop:
	VMOVUPS     (SI)(AX*4), Y0
	VANDPS      Y8, Y0, Y4
	VXORPS      Y4, Y0, Y0
	VADDPS      Y0, Y0, Y0
	SPLIT
	POWER(Y1)
	VSUBPS      ONE, Y1, Y2
	VFMADD213PS Y2, Y1, Y0
	VADDPS      Y9, Y0, Y1
	VDIVPS      Y1, Y0, Y0
	VORPS       Y4, Y0, Y0
	STORE_AND_REPEAT
	RET

TEXT ·gateSIMD(SB), NOSPLIT, $0-40
	MOVQ         dst+0(FP), DI
	MOVQ         x+8(FP), SI
	MOVQ         n+16(FP), CX
	MOVQ         c+24(FP), DX
	VBROADCASTSS linear+32(FP), Y9
	VBROADCASTSS cubic+36(FP), Y8
	CONSTANTS

loop:
	VMOVUPS     (SI)(AX*4), Y4
	VMAXPS      Y4, LOW, Y1    // keeps the square finite, as cubic may be 0
	VMINPS      Y1, HIGH, Y1
	VMULPS      Y1, Y1, Y0
	VFMADD213PS Y9, Y8, Y0
	VMULPS      Y1, Y0, Y0
	EXP
	VADDPS      ONE, Y0, Y0
	VDIVPS      Y0, Y4, Y0
	STORE_AND_REPEAT
	RET
