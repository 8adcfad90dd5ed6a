/* Plugins for plugin_host.c. In each, a signal handler acts on a call of `work` that is under way.
   The macro THROWS, WALKS or FIBERS chooses one. */
#include <execinfo.h>
#include <pthread.h>
#include <signal.h>
#include <ucontext.h>

#include "hazard.h"

typedef long (*Work)(volatile long *state, long awaited);
enum { WAITING = 1, SIGNALLED, RELEASED };

static long sum;

static void handle(int signal, void (*handler)(int))
{
    struct sigaction action = {};
    action.sa_handler = handler;
    action.sa_flags = SA_NODEFER;
    CHECK(sigaction(signal, &action, 0) == 0);
}

#ifdef THROWS

/* Every other call writes to a null pointer, and the handler throws. */
extern "C" long run(Work work)
{
    handle(SIGSEGV, [](int) { throw 7L; });
    for (volatile long i = 0, state; i < ROUNDS; i = i + 1)
        try {
            sum += work(i % 2 ? &state : 0, WAITING);
        } catch (long thrown) {
            sum += thrown;
        }
    return sum;
}

#else

static volatile long states[2], current;
static pthread_t worker;

static void *signal_each_call(void *)
{
    for (;; usleep(50))
        if (__sync_bool_compare_and_swap(&states[current], WAITING, SIGNALLED))
            pthread_kill(worker, SIGURG);
}

static void start_signalling(void (*handler)(int))
{
    pthread_t thread;
    worker = pthread_self();
    handle(SIGURG, handler);
    CHECK(pthread_create(&thread, 0, signal_each_call, 0) == 0);
}

#endif
#ifdef WALKS

/* The handler takes a backtrace, as a profiler does. */
extern "C" long run(Work work)
{
    start_signalling([](int) {
        void *frames[32];
        sum += backtrace(frames, 32);
        states[0] = RELEASED;
    });
    for (long i = 0; i < ROUNDS; i++)
        work(&states[0], RELEASED);
    return sum;
}

#endif
#ifdef FIBERS

static ucontext_t fibers[2], caller;
static Work shared_work;

static void run_fiber(int index)
{
    for (long i = 0; i < ROUNDS / 2; i++) {
        long result = shared_work(&states[index], RELEASED);
        sum += result;
    }
    current = 1;
}

/* The handler preempts one fiber in the middle of its call, and resumes the other. */
extern "C" long run(Work work)
{
    static char stacks[2][1 << 17];
    shared_work = work;
    for (int index = 0; index < 2; index++) {
        getcontext(&fibers[index]);
        fibers[index].uc_stack.ss_sp = stacks[index];
        fibers[index].uc_stack.ss_size = sizeof stacks[index];
        fibers[index].uc_link = index ? &caller : &fibers[1];
        makecontext(&fibers[index], (void (*)())run_fiber, 1, index);
    }
    start_signalling([](int) {
        long preempted = current;
        states[preempted] = RELEASED;
        current = !preempted;
        swapcontext(&fibers[preempted], &fibers[!preempted]);
    });
    swapcontext(&caller, &fibers[0]);
    return sum;
}

#endif
