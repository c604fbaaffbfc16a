#include "textflag.h"

// Instructions that Go's assembler lacks. They take register numbers, with the
// destination last. Lanes are 32 bits unless noted.
#define THREE(opcode, m, n, d) WORD $((opcode) | (m)<<16 | (n)<<5 | (d))

#define FADD(m, n, d)  THREE(0x4e20d400, m, n, d)
#define FMUL(m, n, d)  THREE(0x6e20dc00, m, n, d)
#define FCMGT(m, n, d) THREE(0x6ea0e400, m, n, d) // n > m
#define USHL(m, n, d)  THREE(0x6ea04400, m, n, d) // n << m
#define SMAX8(m, n, d) THREE(0x4e206400, m, n, d)
#define SMIN8(m, n, d) THREE(0x4e206c00, m, n, d)
#define NEGATIVE(n, d) THREE(0x4ea0a800, 0, n, d)
#define FCVTNS(n, d)   THREE(0x4e21a800, 0, n, d)
#define UMAXV(n, d)    THREE(0x6eb0a800, 0, n, d)

// These saturate the lanes of low and then high to half their width, in low.
#define NARROW16(low, high) THREE(0x0e614800, 0, low, low); THREE(0x4e614800, 0, high, low)
#define NARROW8(low, high)  THREE(0x0e214800, 0, low, low); THREE(0x4e214800, 0, high, low)

#define LOAD16 VLD1.P 64(R1), [V0.S4, V1.S4, V2.S4, V3.S4]

// KEY turns the values in register number n, named v, into keys.
#define KEY(n, v, peak) \
	NEGATIVE(n, 4);                 \
	VAND  V19.B16, v.B16, v.B16;    \
	VUMAX v.S4, peak.S4, peak.S4;   \
	FADD(16, n, n);                 \
	VSUB  V16.S4, v.S4, v.S4;       \
	USHL(17, n, n);                 \
	VEOR  V18.B16, V4.B16, V4.B16;  \
	VEOR  V4.B16, v.B16, v.B16

// func keysSIMD(dst *uint32, values *float32, n int, knee float32, shift uint32) (peak uint32)
TEXT ·keysSIMD(SB), NOSPLIT, $0-36
	MOVD  dst+0(FP), R0
	MOVD  values+8(FP), R1
	MOVD  n+16(FP), R2
	MOVWU knee+24(FP), R3
	VDUP  R3, V16.S4
	MOVWU shift+28(FP), R3
	VDUP  R3, V17.S4
	MOVD  $0x80000000, R3
	VDUP  R3, V18.S4
	MOVD  $0x7fffffff, R3
	VDUP  R3, V19.S4
	VMOVI $0, V20.B16
	VMOVI $0, V21.B16

loop:
	VLD1.P 32(R1), [V0.S4, V1.S4]
	KEY(0, V0, V20)
	KEY(1, V1, V21)
	VST1.P [V0.S4, V1.S4], 32(R0)
	SUBS   $8, R2
	BNE    loop

	VUMAX V21.S4, V20.S4, V20.S4
	UMAXV(20, 0)
	VMOV  V0.S[0], R3
	MOVW  R3, peak+32(FP)
	RET

#define TALLY(key) \
	LSR  $16, key, R12;    \
	ADD  R3, key;          \
	MOVD (R0)(R12<<3), R13; \
	ADD  key, R13;         \
	MOVD R13, (R0)(R12<<3)

// func tallyUnrolled(tallies *[bins]uint64, keys *uint32, n int, unit uint64)
TEXT ·tallyUnrolled(SB), NOSPLIT, $0-32
	MOVD tallies+0(FP), R0
	MOVD keys+8(FP), R1
	MOVD n+16(FP), R2
	MOVD unit+24(FP), R3

loop:
	LDPW (R1), (R4, R5)
	LDPW 8(R1), (R6, R7)
	LDPW 16(R1), (R8, R9)
	LDPW 24(R1), (R10, R11)
	TALLY(R4)
	TALLY(R5)
	TALLY(R6)
	TALLY(R7)
	TALLY(R8)
	TALLY(R9)
	TALLY(R10)
	TALLY(R11)
	ADD  $32, R1
	SUBS $8, R2
	BNE  loop
	RET

// DESCEND takes one step down the tree, given the limits in V24. Every byte of a
// lane holds the lane's index, so that ADDRESS can make it an operand of VTBL.
#define DESCEND(n, index) \
	FCMGT(24, n, 24);                     \
	VADD index.B16, index.B16, index.B16; \
	VSUB V24.B16, index.B16, index.B16

#define ADDRESS(index) \
	VSHL $2, index.B16, V24.B16; \
	VORR V21.B16, V24.B16, V24.B16

#define SEARCH(n, index) \
	FCMGT(16, n, 24);                          \
	VUSHR $7, V24.B16, index.B16;              \
	ADDRESS(index);                            \
	VTBL  V24.B16, [V17.B16], V24.B16;         \
	DESCEND(n, index);                         \
	ADDRESS(index);                            \
	VTBL  V24.B16, [V18.B16], V24.B16;         \
	DESCEND(n, index);                         \
	ADDRESS(index);                            \
	VTBL  V24.B16, [V19.B16, V20.B16], V24.B16; \
	DESCEND(n, index)

// func nearestSIMD(dst *uint8, values *float32, n int, tree *[16]float32)
TEXT ·nearestSIMD(SB), NOSPLIT, $0-32
	MOVD dst+0(FP), R0
	MOVD values+8(FP), R1
	MOVD n+16(FP), R2
	MOVD tree+24(FP), R3
	VLD1 (R3), [V17.S4, V18.S4, V19.S4, V20.S4]
	VDUP V17.S[1], V16.S4
	VEXT $8, V17.B16, V17.B16, V17.B16
	MOVD $0x03020100, R3
	VDUP R3, V21.S4

loop:
	LOAD16
	SEARCH(0, V4)
	SEARCH(1, V5)
	SEARCH(2, V6)
	SEARCH(3, V7)
	VUZP1  V5.H8, V4.H8, V4.H8
	VUZP1  V7.H8, V6.H8, V6.H8
	VUZP1  V6.B16, V4.B16, V4.B16
	VST1.P [V4.B16], 16(R0)
	SUBS   $16, R2
	BNE    loop
	RET

// func pack4SIMD(dst, indices *uint8, n int)
TEXT ·pack4SIMD(SB), NOSPLIT, $0-24
	MOVD dst+0(FP), R0
	MOVD indices+8(FP), R1
	MOVD n+16(FP), R2

loop:
	VLD2.P 32(R1), [V0.B16, V1.B16]
	VSLI   $4, V1.B16, V0.B16
	VST1.P [V0.B16], 16(R0)
	SUBS   $32, R2
	BNE    loop
	RET

#define ROUND(n) FMUL(16, n, n); FCVTNS(n, n)

// ROUND16 leaves the next 16 values, times V16, as saturated bytes in V0.
#define ROUND16 \
	LOAD16;                                 \
	ROUND(0); ROUND(1); ROUND(2); ROUND(3); \
	NARROW16(0, 1); NARROW16(2, 3);         \
	NARROW8(0, 2)

// func roundInt8SIMD(dst *byte, values *float32, n int, factor float32)
TEXT ·roundInt8SIMD(SB), NOSPLIT, $0-28
	MOVD  dst+0(FP), R0
	MOVD  values+8(FP), R1
	MOVD  n+16(FP), R2
	MOVWU factor+24(FP), R3
	VDUP  R3, V16.S4
	VMOVI $0x81, V17.B16 // -127

loop:
	ROUND16
	SMAX8(17, 0, 0)
	VST1.P [V0.B16], 16(R0)
	SUBS   $16, R2
	BNE    loop
	RET

// WIDEST keeps in V5 the largest of the patterns in v, rotated left by one bit.
#define WIDEST(v) \
	VSHL  $1, v.S4, V4.S4;  \
	VSRI  $31, v.S4, V4.S4; \
	VUMAX V4.S4, V5.S4, V5.S4

#define WIDEST16 LOAD16; WIDEST(V0); WIDEST(V1); WIDEST(V2); WIDEST(V3)

// func extremesSIMD(dst, values *float32, n int)
TEXT ·extremesSIMD(SB), NOSPLIT, $0-24
	MOVD dst+0(FP), R0
	MOVD values+8(FP), R1
	MOVD n+16(FP), R2

loop:
	VMOVI  $0, V5.B16
	WIDEST16
	WIDEST16
	UMAXV(5, 5)
	VMOV   V5.S[0], R3
	RORW   $1, R3
	MOVW.P R3, 4(R0)
	SUBS   $32, R2
	BNE    loop
	RET

#define LEVELS16 \
	ROUND16;                         \
	SMAX8(18, 0, 0);                 \
	SMIN8(19, 0, 0);                 \
	VADD   V17.B16, V0.B16, V0.B16;  \
	VST1.P [V0.B16], 16(R0)

// func roundGroupsSIMD(dst *uint8, values *float32, n int, factors *float32, zero int32)
TEXT ·roundGroupsSIMD(SB), NOSPLIT, $0-36
	MOVD dst+0(FP), R0
	MOVD values+8(FP), R1
	MOVD n+16(FP), R2
	MOVD factors+24(FP), R4
	MOVW zero+32(FP), R3
	VDUP R3, V17.B16
	NEG  R3, R5
	VDUP R5, V18.B16
	SUB  $1, R3
	VDUP R3, V19.B16

loop:
	VLD1R.P 4(R4), [V16.S4]
	LEVELS16
	LEVELS16
	SUBS    $32, R2
	BNE     loop
	RET
