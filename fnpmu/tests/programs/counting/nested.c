/* nested CALLS: `outer` causes 3 page faults itself, and calls `inner`, which causes 5, twice. */
#include "rig.h"

PROBED void inner(char *pages)
{
    touch_pages(pages, 5);
}

PROBED void outer(char *pages)
{
    touch_pages(pages, 1);
    inner(pages + 3 * PAGE);
    inner(pages + 8 * PAGE);
    touch_pages(pages + PAGE, 2);
}

int main(int argc, char **argv)
{
    char *pages = map_pages(13);
    avoid_preemption();
    pause_at("ready");
    for (long call = atol(argv[1]); call > 0; call--) {
        outer(pages);
        release_pages(pages, 13);
    }
}
