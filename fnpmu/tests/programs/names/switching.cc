// Two fibers take turns 100 times, each in the middle of its calls. In every call, `quiet` faults 2
// times, all in `inner`, and `noisy` 50 times. `inlined` is in both fibers, and faults once.
// -DBOOST switches with Boost.Context, -DOWN with code that fnpmu does not know, and the default is
// `swapcontext`. With an argument, every other turn is taken in a new thread.
#include <pthread.h>
#include <ucontext.h>

#include "rig.h"

static char fiber_stack[64 * PAGE];
static char *pages[2];
static void fiber_main();

#ifdef BOOST
#include <boost/context/detail/fcontext.hpp>
namespace context = boost::context::detail;
static context::fcontext_t other;
static void start(context::transfer_t from) { other = from.fctx; fiber_main(); }
static void make_fiber() { other = context::make_fcontext(fiber_stack + sizeof fiber_stack, sizeof fiber_stack, start); }
static void switch_from(int) { other = context::jump_fcontext(other, nullptr).fctx; }
#else
static ucontext_t contexts[2];
static void make_fiber()
{
    getcontext(&contexts[1]);
    contexts[1].uc_stack.ss_sp = fiber_stack;
    contexts[1].uc_stack.ss_size = sizeof fiber_stack;
    makecontext(&contexts[1], fiber_main, 0);
}
#ifdef OWN
#include <dlfcn.h>
static auto swap = (int (*)(ucontext_t *, ucontext_t *))dlsym(RTLD_DEFAULT, "swapcontext");
#else
#define swap swapcontext
#endif
static void switch_from(int own) { swap(&contexts[own], &contexts[!own]); }
#endif

static inline __attribute__((always_inline)) void inlined(int own)
{
    release_pages(pages[own], 1);
    switch_from(own);
    touch_pages(pages[own], 1);
}

extern "C" PROBED void inner()
{
    release_pages(pages[0], 2);
    touch_pages(pages[0] + PAGE, 1);
    inlined(0);
}

extern "C" PROBED void quiet() { inner(); NO_TAIL_CALL(); }

extern "C" PROBED void noisy()
{
    release_pages(pages[1], 50);
    touch_pages(pages[1] + PAGE, 49);
    inlined(1);
}

static void fiber_main()
{
    for (;;)
        noisy();
}

static void *turn(void *)
{
    volatile char stack[4 * PAGE];
    touch_pages(stack, 4);
    quiet();
    return nullptr;
}

int main(int count, char **)
{
    avoid_preemption();
    touch_pages(fiber_stack, 64);
    pages[0] = map_pages(2), pages[1] = map_pages(50);
    make_fiber();
    for (int round = 0; round < 100; round++) {
        pthread_t thread;
        if (count > 1 && round % 2) {
            CHECK(pthread_create(&thread, nullptr, turn, nullptr) == 0);
            pthread_join(thread, nullptr);
        } else {
            turn(nullptr);
        }
    }
}
