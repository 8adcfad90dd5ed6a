/* Another tool, which pins a counter of CPU 0 between its two pauses, and fails if it has lost it.
   Older pinned events outrank it, and an evicted one stays off. */
#include <linux/perf_event.h>
#include <sys/syscall.h>

#include "rig.h"

int main(void)
{
    struct perf_event_attr instructions = {
        .type = PERF_TYPE_HARDWARE,
        .size = sizeof instructions,
        .config = PERF_COUNT_HW_INSTRUCTIONS,
        .pinned = 1,
    };
    pause_at("ready");
    int event = syscall(SYS_perf_event_open, &instructions, -1, 0, -1, 0);
    CHECK(event >= 0);
    pause_at("counting");
    long count;
    CHECK(read(event, &count, sizeof count) == sizeof count);
}
