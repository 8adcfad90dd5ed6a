/* `step` is inlined in ten places, and also called. Each call faults as often as its argument says.
   The program prints its own counts of calls and of faults. */
#include "rig.h"

#define INLINED static inline __attribute__((always_inline))
#define APART __attribute__((noinline))

static char *pages;
static volatile long calls, faults, sink;

INLINED void step(long count)
{
    madvise(pages, 8 * PAGE, MADV_DONTNEED);
    calls++;
    faults += count;
    for (long page = 0; page < count; page++)
        ((volatile char *)pages)[page * PAGE] = 1;
}

static void (*volatile call_step)(long) = step;

APART void leaf(void) { sink++; }
INLINED void nested(long count) { leaf(); step(count); }

APART void in_a_row(long i) { step(1); step(i % 3); }
APART void in_a_loop(long i) { for (long turn = 0; turn < i % 5; turn++) step(2); }
APART void in_branches(long i) { if (i % 2) step(3); else if (i % 3) { leaf(); step(1); leaf(); } }
APART void unrolled(long i) { for (long turn = 0; turn < 3; turn++) step(i % 2); }
APART void rarely(long i) { if (__builtin_expect(i % 50 == 7, 0)) { step(4); CHECK(sink >= 0); } }
APART void nesting(long i) { nested(i % 4); }
APART void on_a_moving_stack(long i) { volatile char room[i + 1]; room[i] = 0; step(2); sink += room[i]; }

/* A copy that ends in a tail call. */
APART void fault_twice(void) { madvise(pages, 8 * PAGE, MADV_DONTNEED); touch_pages(pages, 2); }
INLINED void wrapper(void) { sink++; fault_twice(); }
APART void ends_in_wrapper(void) { leaf(); wrapper(); }

/* Calls and copies of one function inside each other. Each call faults once itself. */
static void (*volatile call_descend)(long);
APART static void via_copy(long depth);
INLINED void descend(long depth)
{
    madvise(pages, PAGE, MADV_DONTNEED);
    *(volatile char *)pages = 1;
    if (depth % 2)
        call_descend(depth - 1);
    else if (depth)
        via_copy(depth - 1);
    sink++;
}
APART static void via_copy(long depth) { descend(depth); leaf(); }

int main(void)
{
    avoid_preemption();
    pages = map_pages(8);
    call_descend = descend;
    calls = faults = 0;
    for (long i = 0; i < 100; i++) {
        in_a_row(i), in_a_loop(i), in_branches(i), unrolled(i), rarely(i), nesting(i);
        on_a_moving_stack(i);
        step(i % 2);
        call_step(5);
        ends_in_wrapper();
        via_copy(5);
    }
    printf("%ld %ld\n", calls, faults);
}
