/* Each of 20 calls of `fill` touches 400 new pages, in 4 threads. */
#include "rig.h"

__attribute__((noinline)) void fill(char *pages)
{
#pragma omp parallel for schedule(static) num_threads(4)
    for (int page = 0; page < 400; page++)
        pages[page * PAGE] = 1;
}

int main(void)
{
    avoid_preemption();
    char *pages = map_pages(400);
    for (int call = 0; call < 20; call++) {
        fill(pages);
        release_pages(pages, 400);
    }
}
