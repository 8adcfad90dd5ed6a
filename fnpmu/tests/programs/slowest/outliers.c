/* Four threads call `handle`. One call sleeps, and one touches many pages. Usage: outliers CALLS */
#include <pthread.h>

#include "../rig.h"

#define THREADS 4
#define MANY_PAGES 100000

static long calls;

PROBED void handle(char *pages, long count, long sleep_us)
{
    touch_pages(pages, count);
    if (sleep_us)
        usleep(sleep_us);
    NO_TAIL_CALL();
}

static void *work(void *number)
{
    static const char *const names[THREADS] = {"plain", "sleeper", "faulter", "plain"};
    long thread = (long)number;
    char *pages = map_pages(MANY_PAGES);
    pthread_setname_np(pthread_self(), names[thread]);
    usleep(1);
    for (long call = 0; call < calls / THREADS; call++) {
        int is_odd_one = call == calls / THREADS / 2;
        long count = is_odd_one && thread == 2 ? MANY_PAGES : 1;
        handle(pages, count, is_odd_one && thread == 1 ? 400000 : 0);
        release_pages(pages, count);
    }
    return 0;
}

int main(int argc, char **argv)
{
    pthread_t threads[THREADS];
    calls = atol(argv[argc - 1]);
    pause_at("ready");
    for (long index = 0; index < THREADS; index++)
        CHECK(pthread_create(&threads[index], 0, work, (void *)index) == 0);
    for (int index = 0; index < THREADS; index++)
        pthread_join(threads[index], 0);
    pause_at("done");
}
