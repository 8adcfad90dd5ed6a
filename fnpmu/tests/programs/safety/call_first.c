/* At -O2 the first instruction of `starts_with_call` is a call. With `-pg -mfentry`, that of every
   function is. */
#include "hazard.h"

char *fresh_pages;

__attribute__((noinline)) long callee(long i)
{
    fault(1);
    return i * 3;
}

__attribute__((noinline)) long starts_with_call(long i) { return callee(i) + 1; }

int main(void) { return run_rounds(starts_with_call); }
