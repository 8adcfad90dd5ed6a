/* `naps` sleeps 3 times for 10 ms, in 10 calls. Then 4 threads that share one CPU each call
   `spins` 5 times, which uses 20 ms of CPU time. */
#include <pthread.h>
#include <sched.h>
#include <time.h>

#include "rig.h"

enum { THREADS = 4, MILLISECOND = 1000000 };

static long cpu_time(void)
{
    struct timespec now;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    return now.tv_sec * 1000 * MILLISECOND + now.tv_nsec;
}

PROBED void naps(void)
{
    for (int nap = 0; nap < 3; nap++)
        nanosleep(&(struct timespec){.tv_nsec = 10 * MILLISECOND}, 0);
}

PROBED void spins(void)
{
    for (long start = cpu_time(); cpu_time() - start < 20 * MILLISECOND;) {}
}

static void *spinner(void *unused)
{
    for (int call = 0; call < 5; call++)
        spins();
    return unused;
}

int main(void)
{
    pause_at("ready");
    for (int call = 0; call < 10; call++)
        naps();

    cpu_set_t only;
    CPU_ZERO(&only);
    CPU_SET(sched_getcpu(), &only);
    CHECK(sched_setaffinity(0, sizeof only, &only) == 0);
    pthread_t threads[THREADS];
    for (int each = 0; each < THREADS; each++)
        CHECK(pthread_create(&threads[each], 0, spinner, 0) == 0);
    for (int each = 0; each < THREADS; each++)
        pthread_join(threads[each], 0);
}
