/* Every fourth call of `thrower` jumps, over `middle`, to `catcher`. */
#include <setjmp.h>

#include "hazard.h"

char *fresh_pages;
static jmp_buf landing;

PROBED long thrower(long i)
{
    fault(2);
    if (i % 4 == 0)
        longjmp(landing, 1);
    return i * i;
}

PROBED long middle(long i)
{
    /* This frame is so far from its caller's that `thrower` could be on another stack. */
    volatile char distance[3 * PAGE];
    distance[0] = 1;
    return thrower(i) + distance[0];
}

PROBED long catcher(long i)
{
    fault(1);
    if (setjmp(landing))
        return -1;
    return middle(i) + 1;
}

PROBED long tail_caller(long i) { return thrower(i); }

/* The second call returns where the first would have, with the same stack pointer. */
static long call_both(long i)
{
    if (!setjmp(landing))
        tail_caller(i);
    return thrower(1) + 1;
}

int main(int argc, char **argv) { return run_rounds(argc > 1 ? call_both : catcher); }
