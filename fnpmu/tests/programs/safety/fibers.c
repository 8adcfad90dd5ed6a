/* Three fibers take turns inside `work`, so its calls end in another order than they began. */
#include <ucontext.h>

#include "hazard.h"

#define FIBERS 3

char *fresh_pages;
static ucontext_t scheduler, fibers[FIBERS];
static long results;

PROBED long leaf(long i) { return i * i; }

PROBED long work(long fiber)
{
    long before = leaf(results % 1000);
    swapcontext(&fibers[fiber], &scheduler);
    return before + fiber;
}

static void fiber_main(int fiber)
{
    long result = work(fiber);
    results += result;
}

static long round_of_turns(long i)
{
    static char stacks[FIBERS][16 * PAGE];
    for (int fiber = 0; fiber < FIBERS; fiber++) {
        getcontext(&fibers[fiber]);
        fibers[fiber].uc_stack = (stack_t){.ss_sp = stacks[fiber], .ss_size = sizeof stacks[0]};
        fibers[fiber].uc_link = &scheduler;
        makecontext(&fibers[fiber], (void (*)(void))fiber_main, 1, fiber);
    }
    for (int turn = 0; turn < FIBERS; turn++)
        swapcontext(&scheduler, &fibers[(i + turn) % FIBERS]);
    for (int turn = 0; turn < FIBERS; turn++)
        swapcontext(&scheduler, &fibers[(i / FIBERS + turn) % FIBERS]);
    return results;
}

int main(void) { return run_rounds(round_of_turns); }
