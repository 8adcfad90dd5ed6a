/* For some seconds, calls `spin` as often inside `outer` as outside it.
   Usage: busy SECONDS SPINS_IN_OUTER. With many spins, `outer` is quiet and only `spin` is hot. */
#include <time.h>

#include "../rig.h"

static long now_ns(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000000000L + now.tv_nsec;
}

/* Long enough that probes are not most of the time, which would leave only a lower bound. */
PROBED void spin(void)
{
    for (long end = now_ns() + 80000; now_ns() < end;) {}
}

PROBED void outer(long spins)
{
    while (spins--)
        spin();
    NO_TAIL_CALL();
}

int main(int argc, char **argv)
{
    long spins = atol(argv[argc - 1]), inside = 0;
    pause_at("ready");
    for (long end = now_ns() + atol(argv[1]) * 1000000000L; now_ns() < end; inside += spins) {
        outer(spins);
        for (long outside = 0; outside < spins; outside++)
            spin();
    }
    printf("inside %ld\n", inside);
}
