/* requests COUNT LOOK_UPS [PAUSE_US]: each request makes that many look-ups, of two page faults each. */
#include "rig.h"

static char *pages;

PROBED void look_up(void)
{
    touch_pages(pages, 2);
    release_pages(pages, 2);
}

PROBED void handle(int look_ups, int pause_us)
{
    for (int each = 0; each < look_ups; each++)
        look_up();
    if (pause_us)
        usleep(pause_us);
    NO_TAIL_CALL();
}

int main(int argc, char **argv)
{
    avoid_preemption();
    pages = map_pages(2);
    for (int request = 0; request < atoi(argv[1]); request++)
        handle(atoi(argv[2]), argc > 3 ? atoi(argv[3]) : 0);
}
