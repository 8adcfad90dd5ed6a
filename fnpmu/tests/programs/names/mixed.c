/* The compiler moves a store of `blend` to after a call that its caller makes. With an argument, the
   program runs two copies of `tick` and its own code, 5,000 times a second each. */
#include <time.h>

#include "rig.h"

static long first, second;
static volatile long sink;

PROBED void other(void) { sink++; }

static inline __attribute__((always_inline)) long blend(const long *restrict from)
{
    sink = 1;
    return from[0] * from[1];
}

PROBED long mixing(const long *restrict from, long *restrict to, long wanted)
{
    long product = blend(from);
    *to = sink;
    return wanted ? product : 0;
}

static inline __attribute__((always_inline)) void tick(void) { other(); sink++; sink++; }
static void (*volatile call_tick)(void) = tick;

static long now_us(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000000 + now.tv_nsec / 1000;
}

PROBED void wait_for_round(long round)
{
    static long start_us;
    start_us = start_us ?: now_us();
    while (now_us() < start_us + 200 * (round - round % 50)) {}
}

int main(int count, char **arguments)
{
    long pair[2] = {first, count};
    mixing(pair, &second, count);
    if (arguments[1])
        pause_at("ready");
    for (long round = 0; arguments[1] && round < 20000; round++) {
        wait_for_round(round);
        tick();
        call_tick();
        tick();
    }
}
