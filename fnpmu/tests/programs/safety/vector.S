/* The last opcode byte of vpbroadcastb is that of a conditional jump. */
#include "assembly.h"

BEGIN(spread_register)
    vpbroadcastb %xmm0, %xmm0
    push %rbx
    .cfi_adjust_cfa_offset 8
    vmovq %xmm0, %rax
    pop %rbx
    .cfi_adjust_cfa_offset -8
    ret
END(spread_register)

BEGIN(spread_memory)
    vpbroadcastb (%rdi), %xmm0
    vmovq %xmm0, %rax
    ret
END(spread_memory)
