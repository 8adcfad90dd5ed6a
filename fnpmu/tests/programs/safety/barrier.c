/* The first instruction of `load` faults. The handler makes the page readable and returns, as a
   garbage collector's barrier does, so the instruction runs again. */
#include <signal.h>

#include "hazard.h"

char *fresh_pages;
static long *guarded;

PROBED long load(volatile long *from) { return *from + 1; }

PROBED void unprotect(int signal)
{
    mprotect(guarded, PAGE, PROT_READ);
    NO_TAIL_CALL();
}

static long protect_and_load(long i)
{
    mprotect(guarded, PAGE, PROT_NONE);
    return load(guarded) + i;
}

int main(void)
{
    guarded = (long *)map_pages(1);
    signal(SIGSEGV, unprotect);
    return run_rounds(protect_and_load);
}
