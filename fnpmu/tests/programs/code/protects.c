/* Calls mprotect and mremap in the ways that guards must find. */
#define _GNU_SOURCE
#include <sys/mman.h>

#define FUNCTION __attribute__((noinline, used))

FUNCTION int harmless(void *page) { return mprotect(page, 4096, PROT_NONE) + 1; }

#ifndef ONLY_HARMLESS
FUNCTION int executable(void *page) { return mprotect(page, 4096, PROT_READ | PROT_EXEC) + 1; }

FUNCTION void *moves(void *from, void *to, int flags) { return mremap(from, 4096, 4096, flags, to); }
#endif

#ifdef POINTER
int (*volatile pointer)(void *, size_t, int);

FUNCTION void escapes(void) { pointer = mprotect; }
#endif

int main(void) { return 0; }
