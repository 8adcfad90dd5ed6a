#include "assembly.h"

BEGIN(conditional)
#ifdef __x86_64__
    mov %rdi, %rax
    test $1, %dil
    jnz callee
#else
    tst x0, 1
    b.ne callee
#endif
    ret
END(conditional)
