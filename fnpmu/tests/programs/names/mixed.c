/* The compiler moves a store of `blend` to after a call that its caller makes. With an argument, the
   program runs two copies of `tick` and its own code, 20,000 times each. */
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

int main(int count, char **arguments)
{
    long pair[2] = {first, count};
    mixing(pair, &second, count);
    if (arguments[1])
        pause_at("ready"), usleep(300000);
    for (long round = 0; arguments[1] && round < 20000; round++) {
        tick();
        call_tick();
        tick();
    }
}
