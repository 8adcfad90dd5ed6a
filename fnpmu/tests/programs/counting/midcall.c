/* Pauses inside its first and last calls of `pausing`, and makes 10 whole calls between them. */
#include "rig.h"

PROBED void pausing(char *pages, const char *pause)
{
    touch_pages(pages, 2);
    if (pause)
        pause_at(pause);
    touch_pages(pages + 2 * PAGE, 1);
}

int main(void)
{
    avoid_preemption();
    pausing(map_pages(3), "ready");
    for (int call = 0; call < 10; call++)
        pausing(map_pages(3), 0);
    pausing(map_pages(3), "inside");
}
