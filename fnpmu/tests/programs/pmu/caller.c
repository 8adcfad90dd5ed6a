/* caller THREADS CALLS ROUNDS: in a round, each thread calls `nesting`; a pause follows. With
   more than one thread, a real-time thread that keeps waking up makes them preempt one another. */
#include <pthread.h>
#include <time.h>

#include "rig.h"

void nesting(void);

static volatile int working;

static void *worker(void *calls)
{
    for (long call = 0; call < (long)calls; call++)
        nesting();
    return 0;
}

static void *waker(void *unused)
{
    CHECK(pthread_setschedparam(pthread_self(), SCHED_FIFO, &(struct sched_param){1}) == 0);
    /* The period varies, so that it strikes at every point of a call. */
    for (long wake = 0; working; wake++)
        nanosleep(&(struct timespec){.tv_nsec = 50000 + wake * 7919 % 50000}, 0);
    return unused;
}

int main(int argc, char **argv)
{
    int count = atoi(argv[1]);
    pthread_t threads[count], waking;
    /* An instruction that faults is counted again when it is retried. */
    nesting();
    pause_at("ready");
    for (int round = atoi(argv[3]); round > 0; round--) {
        working = count > 1;
        CHECK(pthread_create(&waking, 0, waker, 0) == 0);
        for (int each = 0; each < count; each++)
            CHECK(pthread_create(&threads[each], 0, worker, (void *)atol(argv[2])) == 0);
        for (int each = 0; each < count; each++)
            pthread_join(threads[each], 0);
        working = 0;
        pthread_join(waking, 0);
        pause_at("done");
    }
}
