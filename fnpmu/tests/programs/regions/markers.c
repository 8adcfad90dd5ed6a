/* Each of 3 threads serves 200 requests. Parsing causes 2 page faults. Every fourth request then
   misses a cache, which causes 5, and the reply causes 1. Prints the semaphore at both ends. */
#include "marker.h"
#include "workers.h"

SEMAPHORE(traced);

PROBED static void reply(char *pages)
{
    GUARDED_MARKER(guarded, send, traced);
    touch_pages(pages, 1);
    GUARDED_MARKER(guarded, sent, traced);
    MARKER(app, done);
}

static void work(char *pages, int round)
{
    MARKER(app, begin);
    touch_pages(pages, 2); /* [parse] */
    MARKER(app, parsed);
    if (round % 4 == 0) {
        touch_pages(pages + 2 * PAGE, 5);
        MARKER(app, loaded);
    }
    reply(pages + 7 * PAGE);
}

int main(void)
{
    pause_at("ready");
    int before = traced;
#if LIE == 1
    MARKER_NOTE(false, note, "main", "0");
#elif LIE == 2
    MARKER_NOTE(false, note, "1b", "main");
#endif
    run_workers();
    pause_at("done");
    printf("semaphore %d %d\n", before, traced);
}
