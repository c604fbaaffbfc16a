// Products over fp16 rows for AVX2. simd.go documents the functions.

#include "textflag.h"
#include "macros_amd64.h"

#define PRODUCT(at, sum) VCVTPH2PS (at*2)(SI)(AX*2), Y4; VFMADD231PS (at*4)(DX)(AX*4), Y4, sum

TEXT ·dotHalvesSIMD(SB), NOSPLIT, $0-48
	MOVQ y+0(FP), DI
	MOVQ data+8(FP), SI
	MOVQ x+16(FP), DX
	MOVQ rows+24(FP), R8
	MOVQ cols+32(FP), CX
	MOVQ stride+40(FP), R9

row:
	REDUCE(PRODUCT)
	VMOVSS X0, (DI)
	ADDQ   $4, DI
	LEAQ   (SI)(R9*2), SI
	DECQ   R8
	JNZ    row
	VZEROUPPER
	RET

#define QUERY(x, sum0, sum1) VFMADD231PS (x)(AX*4), Y8, sum0; VFMADD231PS 32(x)(AX*4), Y9, sum1

TEXT ·dotQuadSIMD(SB), NOSPLIT, $0-48
	MOVQ y+0(FP), DI
	MOVQ data+8(FP), SI
	MOVQ x+16(FP), DX
	MOVQ rows+24(FP), R8
	MOVQ cols+32(FP), CX
	MOVQ stride+40(FP), R9
	LEAQ (DX)(CX*4), R10
	LEAQ (R10)(CX*4), R11
	LEAQ (R11)(CX*4), R12

row:
	ZERO4(Y0, Y1, Y2, Y3)
	ZERO4(Y4, Y5, Y6, Y7)
	XORL AX, AX
	LEAQ (SI)(R9*8), BX // four rows ahead

columns:
	PREFETCHT0 (BX)(AX*2)
	VCVTPH2PS  (SI)(AX*2), Y8
	VCVTPH2PS  16(SI)(AX*2), Y9
	QUERY(DX, Y0, Y4)
	QUERY(R10, Y1, Y5)
	QUERY(R11, Y2, Y6)
	QUERY(R12, Y3, Y7)
	ADDQ       $16, AX
	CMPQ       AX, CX
	JLT        columns

	VADDPS       Y4, Y0, Y0
	VADDPS       Y5, Y1, Y1
	VADDPS       Y6, Y2, Y2
	VADDPS       Y7, Y3, Y3
	VHADDPS      Y1, Y0, Y0
	VHADDPS      Y3, Y2, Y2
	VHADDPS      Y2, Y0, Y0
	VEXTRACTF128 $1, Y0, X1
	VADDPS       X1, X0, X0
	VMOVUPS      X0, (DI)
	ADDQ         $16, DI
	LEAQ         (SI)(R9*2), SI
	DECQ         R8
	JNZ          row
	VZEROUPPER
	RET

#define LOAD(y, sum0, sum1) VMOVUPS (y)(AX*4), sum0; VMOVUPS 32(y)(AX*4), sum1
#define SAVE(y, sum0, sum1) VMOVUPS sum0, (y)(AX*4); VMOVUPS sum1, 32(y)(AX*4)
#define WEIGHT(at, sum0, sum1) VBROADCASTSS at(DX), Y10; VFMADD231PS Y10, Y8, sum0; VFMADD231PS Y10, Y9, sum1

TEXT ·axpyQuadSIMD(SB), NOSPLIT, $0-48
	MOVQ  y+0(FP), DI
	MOVQ  cols+32(FP), CX
	MOVQ  stride+40(FP), R9
	MOVQ  rows+24(FP), R13
	IMULQ R9, R13 // to the same columns of the next call's rows
	LEAQ  (DI)(CX*4), R10
	LEAQ  (R10)(CX*4), R11
	LEAQ  (R11)(CX*4), R12
	XORL  AX, AX

columns:
	LOAD(DI, Y0, Y4)
	LOAD(R10, Y1, Y5)
	LOAD(R11, Y2, Y6)
	LOAD(R12, Y3, Y7)
	MOVQ data+8(FP), SI
	MOVQ p+16(FP), DX
	MOVQ rows+24(FP), R8
	LEAQ (SI)(AX*2), SI

row:
	PREFETCHT1 (SI)(R13*2)
	VCVTPH2PS  (SI), Y8
	VCVTPH2PS  16(SI), Y9
	WEIGHT(0, Y0, Y4)
	WEIGHT(4, Y1, Y5)
	WEIGHT(8, Y2, Y6)
	WEIGHT(12, Y3, Y7)
	ADDQ       $16, DX
	LEAQ       (SI)(R9*2), SI
	DECQ       R8
	JNZ        row

	SAVE(DI, Y0, Y4)
	SAVE(R10, Y1, Y5)
	SAVE(R11, Y2, Y6)
	SAVE(R12, Y3, Y7)
	ADDQ $16, AX
	CMPQ AX, CX
	JLT  columns
	VZEROUPPER
	RET
