/* Results that depend on the return addresses on the stack. */
#include <execinfo.h>

#include "hazard.h"

char *fresh_pages;

PROBED long count_frames(void)
{
    void *frames[32];
    return backtrace(frames, 32);
}

PROBED long above_walk(void) { return count_frames() * 2; }

PROBED char *own_return_address(void) { return __builtin_return_address(0); }

static long walk(long i) { return above_walk() + (own_return_address() - (char *)walk) * i; }

int main(void) { return run_rounds(walk); }
