#include "assembly.h"

/* Counts its first argument down, by jumps to its first instruction, and sums into the second. */
BEGIN(loops)
#ifdef __x86_64__
1:  add %rdi, %rsi
    dec %rdi
    jg 1b
    mov %rsi, %rax
#else
1:  add x1, x1, x0
    subs x0, x0, 1
    b.gt 1b
    mov x0, x1
#endif
    ret
END(loops)

BEGIN(only_ret)
    ret
END(only_ret)

/* The flags that are set before its first emulated instruction are used after it. */
BEGIN(moved)
#ifdef __x86_64__
    endbr64
    xor %eax, %eax
    cmp $100, %rdi
    push %rbx
    .cfi_adjust_cfa_offset 8
    setl %al
    pop %rbx
    .cfi_adjust_cfa_offset -8
#else
    mov x1, x0
    cmp x1, 100
    adr x2, .
    cset x0, lt
#endif
    ret
END(moved)
