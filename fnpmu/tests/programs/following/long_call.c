/* long_call NAME: is called NAME, and then not, and then again. It leaves one call of `work` while it
   has the other name, and begins the next before it has its own again. The third is whole. */
#include <sys/prctl.h>

#include "rig.h"

PROBED void work(const char *name)
{
    if (name) {
        prctl(PR_SET_NAME, name);
        pause_at("ready");
    }
}

int main(int argc, char **argv)
{
    const char *names[] = {"elsewhere", argv[1], 0};
    prctl(PR_SET_NAME, argv[1]);
    pause_at("ready");
    /* All calls come from one place, so only the gap tells the first entry from the second exit. */
    for (volatile int call = 0; call < 3; call++)
        work(names[call]);
}
