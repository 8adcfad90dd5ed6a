#define BEGIN(name) .text; .globl name; .type name, %function; .balign 16; name: .cfi_startproc
#define END(name) .cfi_endproc; .size name, . - name

    .section .note.GNU-stack, "", %progbits
