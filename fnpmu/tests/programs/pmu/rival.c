/* Another tool, which takes all 6 counters of CPU 0 between its two pauses. Among pinned events
   the older one wins, so it opens its own before the first. */
#include <linux/perf_event.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>

#include "rig.h"

enum { COUNTERS = 6 };

int main(void)
{
    struct perf_event_attr instructions = {
        .type = PERF_TYPE_HARDWARE,
        .size = sizeof instructions,
        .config = PERF_COUNT_HW_INSTRUCTIONS,
        .disabled = 1,
        .pinned = 1,
    };
    int events[COUNTERS];
    for (int each = 0; each < COUNTERS; each++)
        CHECK((events[each] = syscall(SYS_perf_event_open, &instructions, -1, 0, -1, 0)) >= 0);
    pause_at("ready");
    for (int each = 0; each < COUNTERS; each++)
        CHECK(ioctl(events[each], PERF_EVENT_IOC_ENABLE, 0) == 0);
    for (int each = 0; each < COUNTERS; each++) {
        long count;
        CHECK(read(events[each], &count, sizeof count) == sizeof count);
    }
    pause_at("taken");
}
