/* Its page faults are in a function with a mangled name. */
#include "rig.h"

struct Cache {
    PROBED static void fill(char *pages) { touch_pages(pages, 100); }
};

int main()
{
    char *pages = map_pages(100);
    puts("ready");
    for (fflush(stdout);; usleep(5000)) {
        Cache::fill(pages);
        release_pages(pages, 100);
    }
}
