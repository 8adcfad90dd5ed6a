/* Tail calls into the C library, through whatever PLT the linker makes. */
#include <string.h>

#include "hazard.h"

char *fresh_pages;

/* Causes four page faults, in one of the implementations of an IFUNC. */
PROBED void clear(char *pages, size_t size) { memset(pages, 1, size); }

PROBED int nap(void) { return usleep(1000); }

static long call_each(long i)
{
    clear(fresh_pages, 4 * PAGE);
    fresh_pages += 4 * PAGE;
    return nap();
}

int main(void) { return run_rounds(call_each); }

#ifdef OWN_START
__attribute__((force_align_arg_pointer)) void _start(void) { exit(main()); }
#endif
