/* Shapes of code at -O2, each with a known number of page faults. Tests find a line by the word
   in brackets. */
#include "workers.h"

#define INLINED static inline __attribute__((always_inline))

static volatile long sink;

PROBED static void fault(char *pages, long count)
{
    touch_pages(pages, count);
}

PROBED static void straight(char *pages)
{
    fault(pages, 1);
    fault(pages + PAGE, 2); /* [straight] */
    /* [comment] */
    touch_pages(pages + 3 * PAGE, 3); /* [around] */
    sink = 4; /* [after] */
    fault(pages + 6 * PAGE, 4), sink = 0;
} /* [brace] */

PROBED static void looping(char *pages, long count)
{
    for (long page = 0; page < count; page++) { /* [for] */
        fault(pages + 2 * page * PAGE, 1); /* [body] */
        fault(pages + (2 * page + 1) * PAGE, 1); /* [second] */
    }
    sink = 1; /* [looped] */
}

PROBED static void unrolled(char *pages)
{
#pragma GCC unroll 4
    for (long page = 0; page < 4; page++) {
        fault(pages + 2 * page * PAGE, 1); /* [copied] */
        fault(pages + (2 * page + 1) * PAGE, 1); /* [copied too] */
    }
    NO_TAIL_CALL();
}

/* Causes 1 fault if it returns early, and else 3. */
INLINED int lookup(char *pages, int early) /* [lookup] */
{
    fault(pages, 1);
    if (early)
        return 1;
    touch_pages(pages + PAGE, 2);
    return 2;
}

INLINED void tiny(char *pages) { fault(pages, 2); }
PROBED static void inlining(char *pages, int round)
{
    fault(pages, 1);
    sink = lookup(pages + PAGE, round % 2);
    fault(pages + 4 * PAGE, 1);
    sink = lookup(pages + 5 * PAGE, 0);
    tiny(pages + 8 * PAGE);
    fault(pages + 10 * PAGE, 1);
    NO_TAIL_CALL();
}

PROBED static void giving_up(char *pages, int round)
{
    fault(pages, 2); /* [try] */
    if (round % 4 == 0)
        return;
    fault(pages + 2 * PAGE, 1); /* [succeed] */
    NO_TAIL_CALL();
}

PROBED static void only_atomics(char *pages)
{
    fault(pages, 0); /* [before atomics] */
    __sync_fetch_and_add(&sink, 1); /* [atomic] */
    __sync_fetch_and_add(&sink, 1);
    sink = 2; /* [after atomics] */
}

static void work(char *pages, int round)
{
    straight(pages);
    looping(pages + 10 * PAGE, 5);
    unrolled(pages + 20 * PAGE);
    inlining(pages + 28 * PAGE, round);
    giving_up(pages + 39 * PAGE, round);
    only_atomics(pages);
}

int main(void)
{
    sink = 0;
    pause_at("ready");
    run_workers();
}
