// Functions with exactly the instructions that a test is about. They are analysed, never run.
    .arch armv8.5-a
    .macro function name, body:vararg
    .globl \name
    .type \name, %function
\name:
    .irp line, \body
    \line
    .endr
    .size \name, . - \name
    .endm

    .text
    function main, "ret"
    function compare_then_branch, "bti c", "cmp w0, 3", "b.hi 1f", "add w0, w0, 1", "1: ret"
    function move_then_page, "mov x1, x0", "adrp x0, main", "ret"
    function signs_then_branch, "paciasp", "cbz x0, 1f", "nop", "1: autiasp", "ret"
    function move_then_return, "mov w0, 1", "ret"
    function saves_then_branch, "stp x29, x30, [sp, -16]!", "cbz x0, 1f", "bl main", "1: ldp x29, x30, [sp], 16", "ret"

    function starts_with_literal, "ldr x0, 1f", "ret", "1: .quad 0"
    function starts_with_exclusive, "ldxr x0, [x0]", "ret"
    function authenticates, "paciasp", "retaa"
    function conditional_tail, "cbz x0, switches_stack", "ret"
    function conditional_known_tail, "cbz x0, main", "ret"
    function tail_to_register, "ldr x16, [x0]", "br x16"
    function switches_stack, "mov x2, sp", "str x2, [x0]", "mov sp, x1", "ret"
    function half_table, "cmp w0, 1", "b.hi 3f", "adrp x1, halves", "add x1, x1, :lo12:halves", "ldrh w0, [x1, w0, uxtw 1]", "adr x1, .Lfirst", "add x0, x1, w0, sxth 2", "br x0", ".Lfirst: ret", ".Lsecond: ret", "3: ret"
    function adds_exclusively, "mov x2, 1", "1: ldaxr x1, [x0]", "add x1, x1, x2", "stlxr w3, x1, [x0]", "cbnz w3, 1b", "ret"
    function restartable, "mov x2, 1", ".Lsequence: add x1, x1, x2", "str x1, [x0]", "mov x0, 0", "ret"

    .section __rseq_cs, "aw"
    .balign 32
    .quad 0, .Lsequence, 8, main

    .section .rodata
halves:
    .hword 0, (.Lsecond - .Lfirst) / 4
    .section .note.GNU-stack, "", %progbits
