/* All its page faults are in `memset`: three quarters for `load_table`, and the rest for `reset`. */
#include <string.h>

#include "rig.h"

static volatile long page = PAGE;

PROBED static void load_table(char *pages)
{
    memset(pages, 1, 300 * page);
    NO_TAIL_CALL();
}

PROBED static void reset(char *pages)
{
    memset(pages, 1, 100 * page);
    NO_TAIL_CALL();
}

int main(void)
{
    char *pages = map_pages(400);
    pause_at("ready");
    for (;;) {
        load_table(pages);
        reset(pages + 300 * PAGE);
        release_pages(pages, 400);
        usleep(5000);
    }
}
