/* The ways to put a copy of a page of code in the place of the original. */
#include <string.h>
#include <sys/syscall.h>

#include "rig.h"

#define ANONYMOUS (MAP_PRIVATE | MAP_ANONYMOUS)

static inline void move_page(const char *how, void *code) {
    char *copy = mmap(NULL, PAGE, PROT_READ | PROT_WRITE, ANONYMOUS, -1, 0);
    memcpy(copy, code, PAGE);
    int flags = MREMAP_MAYMOVE | MREMAP_FIXED, failed = 0;
    if (strcmp(how, "mremap") == 0) {
        failed = mprotect(copy, PAGE, PROT_READ | PROT_EXEC) || mremap(copy, PAGE, PAGE, flags, code) != code;
    } else if (strcmp(how, "mprotect") == 0) {
        /* As Node does it. */
        failed = mmap(code, PAGE, PROT_READ | PROT_WRITE, ANONYMOUS | MAP_FIXED, -1, 0) != code;
        memcpy(code, copy, PAGE);
        failed |= mprotect(code, PAGE, PROT_READ | PROT_EXEC);
    } else if (strcmp(how, "unseen") == 0) {
        /* No guard sees a raw system call. */
        failed = syscall(SYS_mprotect, copy, PAGE, PROT_READ | PROT_EXEC) ||
                 syscall(SYS_mremap, copy, PAGE, PAGE, flags, code) != (long)code;
    }
    CHECK(!failed);
    __builtin___clear_cache(code, (char *)code + PAGE);
}
