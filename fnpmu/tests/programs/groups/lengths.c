/* Calls `count_down`, which runs twice its argument in instructions and three more, in three ways. */
#include "rig.h"

long count_down(long);
__asm__(".text\n.globl count_down\n.type count_down,%function\ncount_down:\n.cfi_startproc\n"
        "mov x1, x0\n1: subs x0, x0, 1\nb.ne 1b\nmov x0, x1\nret\n.cfi_endproc\n"
        ".size count_down,.-count_down\n");

PROBED void short_way(void) { count_down(10), count_down(10); NO_TAIL_CALL(); }
PROBED void long_way(void) { count_down(100); NO_TAIL_CALL(); }

int main(void)
{
    /* An instruction that faults is counted again when it is retried. */
    short_way(), long_way();
    pause_at("ready");
    for (int round = 0; round < 20; round++)
        short_way(), long_way();
}
