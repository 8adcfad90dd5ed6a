/* arm64 functions that execute a known number of instructions, the return included. */

.macro function name
    .globl \name
    .type \name, %function
\name:
    .cfi_startproc
.endm

.macro end name
    .cfi_endproc
    .size \name, . - \name
.endm

    .text

/* 20 instructions. The kernel single-steps its first instruction. */
function framed
    stp x29, x30, [sp, #-16]!
    mov x29, sp
    .rept 16
    add x9, x9, #1
    .endr
    ldp x29, x30, [sp], #16
    ret
end framed

/* 22 instructions. Its entry probe can move past two instructions, to the branch. */
function branching
    mov x9, #1
    add x9, x9, #1
    cbz x9, 1f
    .rept 18
    add x9, x9, #1
    .endr
1:  ret
end branching

/* 2,000 instructions. */
function looping
    mov x9, #999
1:  subs x9, x9, #1
    b.ne 1b
    ret
end looping

/* 8 instructions of its own, and 2,070 in all. */
function nesting
    stp x29, x30, [sp, #-16]!
    mov x29, sp
    bl framed
    bl looping
    bl branching
    bl framed
    ldp x29, x30, [sp], #16
    ret
end nesting

    .section .note.GNU-stack, "", %progbits
