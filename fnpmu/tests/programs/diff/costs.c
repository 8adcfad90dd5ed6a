/* Functions whose cost is set when compiling or by arguments: costs CALLS [ROUNDS [SYSCALLS]]. */
#include <sys/syscall.h>

#include "rig.h"

#ifndef PAGES
#define PAGES 10
#endif

PROBED void touch(char *pages)
{
    touch_pages(pages, PAGES);
}

PROBED unsigned long compute(long rounds)
{
    unsigned long state = 1;
    for (long round = 0; round < rounds; round++)
        state = state * 6364136223846793005 + (state >> 29);
    return state;
}

PROBED void ask_kernel(long syscalls)
{
    for (long done = 0; done < syscalls; done++)
        syscall(SYS_getppid);
}

int main(int argc, char **argv)
{
    long rounds = argc > 2 ? atol(argv[2]) : 0, syscalls = argc > 3 ? atol(argv[3]) : 0;
    char *pages = map_pages(PAGES);
    pause_at("ready");
    for (long call = atol(argv[1]); call > 0; call--) {
        touch(pages);
        release_pages(pages, PAGES);
        compute(rounds);
        ask_kernel(syscalls);
    }
}
