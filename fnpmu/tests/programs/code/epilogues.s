# Functions with each kind of epilogue. stepper.c calls each with the numbers 0 to 7.
    .intel_syntax noprefix
    .macro function name, body:vararg
    .text
    .globl \name
    .type \name, @function
\name:
    .irp line, \body
    \line
    .endr
    .size \name, . - \name
    .section .data.shapes, "aw"
    .quad \name
    .endm

    .section .data.shapes, "aw"
    .globl shapes
shapes:

    function stack_protector, "push rbx", "sub rsp, 16", "mov [rsp], rdi", "cmp edi, 99", "jne 1f", "call abort", "1: add rsp, 16", "pop rbx", "ret"
    function falls_through, "push rbx", "cmp edi, 99", "je 1f", "pop rbx", "ret", "1: call abort"
    function after_nop, "push rbx", "mov [rsp - 8], rdi", "nop", "pop rbx", "ret"
    function shared_epilogue, "push rbx", "cmp edi, 3", "jb 2f", "mov [rsp - 8], rdi", "jmp 1f", "1: mov eax, 1", "2: pop rbx", "ret"
    function both_sides, "push rbx", "test edi, 1", "jnz 1f", "pop rbx", "ret", "1: xor eax, eax", "pop rbx", "ret"
    function sides_rejoin, "push rbx", "cmp edi, 4", "jge 1f", "neg edi", "1: pop rbx", "ret"
    function variable_frame, "push rbp", "mov rbp, rsp", "shl rdi, 4", "sub rsp, rdi", "nop", "leave", "ret"
    function restores_from_frame, "push rbp", "mov rbp, rsp", "push rbx", "and rsp, -64", "nop", "lea rsp, [rbp - 8]", "pop rbx", "pop rbp", "ret"
    function one_of_two, "push rbx", "cmp edi, 2", "jg 1f", "pop rbx", "ret", "1: mov [rsp - 8], rdi", "pop rbx", "ret"
    function after_loop, "push rbx", "1: dec edi", "js 2f", "jmp 1b", "2: mov [rsp - 8], rdi", "jmp 3f", "3: pop rbx", "ret"
    function tail_call, "push rbx", "pop rbx", "jmp both_sides"

    function stores_last, "push rbx", "nop", "mov [rsp - 8], rdi", "pop rbx", "ret"
    function loads_last, "push rbx", "nop", "mov rax, [rip + shapes]", "pop rbx", "ret"
    function calls_last, "push rbx", "nop", "call after_nop", "pop rbx", "ret"
    function divides_last, "push rbx", "mov ecx, 3", "xor edx, edx", "nop", "div ecx", "pop rbx", "ret"
    function ends_with_loop, "push rbx", "1: dec edi", "jns 1b", "pop rbx", "ret"
    function one_path_stores, "push rbx", "cmp edi, 3", "jb 1f", "mov [rsp - 8], rdi", "1: pop rbx", "ret"
    function many_conditions, "push rbx", "cmp edi, 1", "je 1f", "cmp edi, 2", "je 1f", "cmp edi, 3", "je 1f", "cmp edi, 4", "je 1f", "cmp edi, 5", "je 1f", "1: pop rbx", "ret"
    function long_epilogue, "push rbx", "nop", ".fill 20, 2, 0xc0ff", "pop rbx", "ret"
    function entry_is_last, "test edi, edi", "je 1f", "inc eax", "1: ret"

    .irp condition, o, no, b, ae, e, ne, be, a, s, ns, p, np, l, ge, le, g
    function if_\condition, "push rbx", "imul edi, edi, 0x20000001", "cmp edi, 0x40000002", "j\condition 1f", "mov [rsp - 8], rdi", "pop rbx", "ret", "1: pop rbx", "ret"
    .endr

    .quad 0
    .section .note.GNU-stack, "", @progbits
