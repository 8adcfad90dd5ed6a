/* `friendly` and `hostile` make the same number of loads, from 8 pages and from 16,384. Nearly
   all the work of the process is in 8 equal calls of `everything`. */
#include "rig.h"

enum { PAGES = 16384, LOADS = 1 << 20, CALLS = 8 };

static inline __attribute__((always_inline)) long wander(volatile char *pages, unsigned long count)
{
    unsigned long state = 1, sum = 0;
    for (long load = 0; load < LOADS; load++) {
        state = state * 6364136223846793005 + 1;
        sum += pages[(state >> 40) % count * PAGE];
    }
    return sum;
}

PROBED long friendly(char *pages)
{
    return wander(pages, 8);
}

PROBED long hostile(char *pages)
{
    return wander(pages, PAGES);
}

PROBED void everything(void)
{
    char *pages = map_pages(PAGES);
    touch_pages(pages, PAGES);
    CHECK(friendly(pages) == hostile(pages));
    munmap(pages, PAGES * PAGE);
}

int main(void)
{
    for (int call = 0; call < CALLS; call++)
        everything();
}
