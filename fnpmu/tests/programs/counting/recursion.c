/* recursion DEPTH TIMES: every level of `descend` causes one page fault. */
#include "rig.h"

PROBED void descend(char *pages, long depth)
{
    if (depth > 1)
        descend(pages + PAGE, depth - 1);
    touch_pages(pages, 1);
}

int main(int argc, char **argv)
{
    long depth = atol(argv[1]);
    char *pages = map_pages(depth);
    /* Faults in the stack. */
    descend(pages, depth);
    avoid_preemption();
    pause_at("ready");
    for (long left = atol(argv[2]); left > 0; left--) {
        release_pages(pages, depth);
        descend(pages, depth);
    }
}
