/* rounds CPU...: a round on each CPU, where `any` leaves the choice open, and a pause after it. A
   round is 1,000 calls of `touch`, which causes 4 page faults. Exits with $STATUS. */
#include <sched.h>
#include <string.h>

#include "rig.h"

PROBED void touch(char *pages)
{
    touch_pages(pages, 4);
}

int main(int argc, char **argv)
{
    char *pages = map_pages(4);
    pause_at("ready");
    for (int round = 1; round < argc; round++) {
        if (strcmp(argv[round], "any") != 0) {
            cpu_set_t only;
            CPU_ZERO(&only);
            CPU_SET(atoi(argv[round]), &only);
            CHECK(sched_setaffinity(0, sizeof only, &only) == 0);
        }
        for (int call = 0; call < 1000; call++) {
            touch(pages);
            release_pages(pages, 4);
        }
        pause_at("done");
    }
    return atoi(getenv("STATUS") ?: "0");
}
