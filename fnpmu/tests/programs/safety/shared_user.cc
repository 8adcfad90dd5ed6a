/* Uses shared_library.c. With THROWS, one call in four ends in an exception. */
#include "hazard.h"

char *fresh_pages;

extern "C" long in_library(long i);

extern "C" long callback(long i)
{
#ifdef THROWS
    if (i % 4 == 0)
        throw i;
#endif
    return i * 3;
}

static long catch_all(long i)
{
    try {
        return in_library(i);
    } catch (long thrown) {
        return -thrown;
    }
}

int main() { return run_rounds(catch_all); }
