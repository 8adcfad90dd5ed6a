/* paced RATE: calls `handle_request` RATE times a second, until its input ends. Each call causes
 * PAGES page faults, one of them in `parse_header`. For each line of input it prints its count of
 * calls and the time in seconds. */
#include <pthread.h>
#include <sys/resource.h>
#include <time.h>

#include "rig.h"

static long calls;

PROBED void parse_header(char *pages)
{
    touch_pages(pages, 1);
}

PROBED void handle_request(char *pages)
{
    parse_header(pages);
    touch_pages(pages + PAGE, PAGES - 1);
}

static double now(void)
{
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + time.tv_nsec / 1e9;
}

static void *serve(void *rate)
{
    char *pages = map_pages(PAGES);
    /* A terminal that obeyed this name would clear its screen. */
    pthread_setname_np(pthread_self(), "w\033[2Jorker");
    for (double start = now();;) {
        double early = start + calls / (double)(long)rate - now();
        if (early > 0)
            usleep(early * 1e6);
        handle_request(pages);
        release_pages(pages, PAGES);
        __atomic_add_fetch(&calls, 1, __ATOMIC_RELAXED);
    }
}

int main(int argc, char **argv)
{
    pthread_t thread;
    /* On a busy machine this keeps the pace even. */
    setpriority(PRIO_PROCESS, 0, -15);
    CHECK(pthread_create(&thread, 0, serve, (void *)atol(argv[1])) == 0);
    puts("ready");
    for (fflush(stdout); getchar() != EOF; fflush(stdout))
        printf("count %ld %.6f\n", __atomic_load_n(&calls, __ATOMIC_RELAXED), now());
}
