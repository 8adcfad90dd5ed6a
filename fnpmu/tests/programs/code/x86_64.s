# Functions with exactly the instructions that a test is about. They are analysed, never run.
    .intel_syntax noprefix
    .macro function name, body:vararg
    .globl \name
    .type \name, @function
\name:
    .irp line, \body
    \line
    .endr
    .size \name, . - \name
    .endm

    .text
    function main, "ret"
    function only_jump, "jmp main"

    function starts_with_push, "push rbx", "pop rbx", "ret"
    function endbr_then_push, "endbr64", "mov eax, edi", "push r12", "pop r12", "ret"
    function test_then_branch, "test edi, edi", "je 1f", "inc eax", "1: ret"
    function memory_then_push, "mov eax, [rdi]", "push rbx", "pop rbx", "ret"
    function stack_then_push, "sub rsp, 8", "push rbx", "add rsp, 16", "ret"
    function divide_then_push, "xor edx, edx", "div edi", "push rbx", "pop rbx", "ret"
    function target_then_push, "xor eax, eax", "1: push rbx", "pop rbx", "dec edi", "jne 1b", "ret"
    function move_then_call, "mov eax, edi", "call main", "ret"
    function move_then_tail, "mov eax, edi", "jmp starts_with_push"
    function far_push, ".fill 16, 2, 0xc0ff", "push rbx", "pop rbx", "ret"
    function shares_code, "mov rax, rdi", ".Lshared: push rbx", "pop rbx", "ret"
    function enters_shared_code, "lea rax, [rdi + rdx]", "jmp .Lshared"
    function thread_local, "mov rax, fs:[16]", "ret"

    function vex_register, "vpbroadcastb ymm0, xmm0", "mov eax, [rdi]", "ret"
    function evex_register, "vpbroadcastb zmm16, esi", "mov eax, [rdi]", "ret"
    function three_byte_opcode, "pshufb xmm0, xmm1", "mov eax, [rdi]", "ret"
    function exchange_r8, ".byte 0x49, 0x90", "mov eax, [rdi]", "ret"
    function long_nop, ".byte 0x0f, 0x1f, 0x44, 0, 0", "mov eax, [rdi]", "ret"
    function vex_memory, "vmovdqu ymm0, [rdi]", "ret"
    function starts_with_lock, "lock inc dword ptr [rdi]", "ret"
    function starts_with_pause, "pause", "ret"
    function starts_with_segment, ".byte 0x2e", "mov eax, [rdi]", "ret"
    function starts_with_call, "call main", "ret"
    function starts_with_string, "rep movsb", "ret"

    function conditional_tail, "cmp edi, 3", "jg abort_or_not@PLT", "ret"
    function hinted_tail, "cmp edi, 3", ".byte 0x3e", "jg abort_or_not@PLT", "ret"
    function loops, "1: dec edi", "jne 1b", "ret"
    function runs_on, "cmp rcx, rdx", ".p2align 3"
    function is_run_into, "mov eax, [rdi]", "ret"
    function skips_lock, "test esi, esi", "je 1f", "lock", "1: inc dword ptr [rdi]", "ret"
    function jumps_inside_instruction, "test edi, edi", "je 1f + 1", "1: mov eax, 0xc3c3c3c3", "ret"
    function data_after_code, "mov eax, [rip + 1f]", "ret", "1: .byte 0xc3, 0xc3, 0xc3, 0x06"
    function unknown_jump, "mov rax, [rdi]", "jmp rax", "inc eax", "ret"
    function unknown_jump_in_frame, "push rbx", "notrack jmp rdi", "pop rbx", "ret", "pop rbx", "ret"
    function unknown_jump_and_data, "push rbx", "mov eax, [rip + 1f]", "jmp rdi", "1: .byte 0x5b, 0xc3"
    function hands_out_label, "lea rax, [rip + 1f]", "ret", "1: ret"
    function tail_through_table, "cmp edi, 1", "ja 1f", "lea rax, [rip + pointers]", "jmp [rax + 8 * rdi]", "1: ret"

    function switches_stack, "push rbp", "mov [rdi], rsp", "mov rsp, rsi", "pop rbp", "ret"
    function pops_return_address, "pop rcx", "jmp rcx"
    function retpoline, "push rbx", "call 1f", "2: pause", "jmp 2b", "1: mov [rsp], rax", "ret"
    function __x86_return_thunk, "call 1f", "2: pause", "jmp 2b", "1: lea rsp, [rsp + 8]", "ret"
    function __x86_indirect_thunk_rax, "call 1f", "2: pause", "jmp 2b", "1: mov [rsp], rax", "ret"
    function returns_by_thunk, "mov eax, [rdi]", "jmp __x86_return_thunk"
    function tail_by_thunk, "mov rax, [rdi]", "jmp __x86_indirect_thunk_rax"

    .globl unsized, unsized_with_unwind_data
    .type unsized, @function
unsized:
    ret
    .type unsized_with_unwind_data, @function
unsized_with_unwind_data:
    .cfi_startproc
    ret
    .cfi_endproc

    .weak abort_or_not
    .data
pointers:
    .quad tail_through_table, main
    .section .note.GNU-stack, "", @progbits
