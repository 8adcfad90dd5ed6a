/* Functions of the C library that look at their caller, or return to it twice. */
#include <dlfcn.h>
#include <setjmp.h>
#include <sys/wait.h>

#include "hazard.h"

char *fresh_pages;

static long call_each(long i)
{
    static jmp_buf landing;
    int status;
    /* "Next" is relative to the object that the return address lies in. */
    CHECK(dlsym(RTLD_NEXT, "getpid") != 0);
    if (_setjmp(landing) == 0)
        _longjmp(landing, 1);
    pid_t child = vfork();
    if (child == 0)
        _exit(i % 100);
    CHECK(waitpid(child, &status, 0) == child);
    return status;
}

int main(void) { return run_rounds(call_each); }
