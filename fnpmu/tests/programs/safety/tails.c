/* Each kind of tail call. Every caller faults once, and its callee twice. */
#include "hazard.h"

char *fresh_pages;

long in_library(long i);
/* In tails.S. It jumps to `callee` for odd numbers, and itself causes no fault. */
long conditional(long i);

PROBED long callee(long i)
{
    fault(2);
    return i * 3;
}

static long (*volatile pointer)(long) = callee;

PROBED long direct(long i)
{
    fault(1);
    return callee(i + 1);
}

PROBED long twice(long i)
{
    fault(1);
    return direct(i + 2);
}

PROBED long indirect(long i)
{
    fault(1);
    return pointer(i + 3);
}

PROBED long through_plt(long i)
{
    fault(1);
    return in_library(i + 4);
}

static long call_each(long i)
{
    return direct(i) + twice(i) + conditional(i) + indirect(i) + through_plt(i) + callee(i) +
           in_library(i);
}

int main(void) { return run_rounds(call_each); }
