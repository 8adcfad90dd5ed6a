/* `worker THREADS CALLS`: thread N, named wN, makes N * CALLS rounds of calls, and the process ends.
 * `worker THREADS`: makes rounds from one line of input to the next, all inside one call of `held`
 * for each thread, then prints how many there have been, and starts over. */
#include <pthread.h>
#include <stdatomic.h>
#include <sys/prctl.h>

#include "rig.h"

static atomic_long rounds;
static atomic_int running;
static long calls;

PROBED void first(char *pages) { touch_pages(pages, 2); }
PROBED int second(int x) { return x + 2; }
PROBED int third(int x) { return x + 3; }
PROBED int fourth(int x) { return x + 4; }

static void one_round(char *pages)
{
    /* These come first, so that one of them takes the fault on the page that the kernel maps for
       a process's first probe hit. */
    fourth(third(second(0)));
    first(pages);
    release_pages(pages, 2);
    rounds++;
}

PROBED void held(char *pages)
{
    do {
        one_round(pages);
        usleep(5000);
    } while (running);
}

static void *work(void *number)
{
    char name[16], *pages = map_pages(2);
    snprintf(name, sizeof name, "w%d", (int)(long)number);
    prctl(PR_SET_NAME, name);
    /* So that no measured call is the first to need a page table. */
    touch_pages(pages, 2);
    release_pages(pages, 2);
    for (long call = 0; call < calls * (long)number; call++)
        one_round(pages);
    if (!calls)
        held(pages);
    munmap(pages, 2 * PAGE);
    return 0;
}

int main(int argc, char **argv)
{
    long count = atol(argv[1]);
    pthread_t threads[count];
    calls = argc > 2 ? atol(argv[2]) : 0;
    for (;;) {
        if (!calls) {
            puts("ready");
            fflush(stdout);
            if (getchar() == EOF)
                return 0;
        }
        running = 1;
        for (long index = 0; index < count; index++)
            CHECK(pthread_create(&threads[index], 0, work, (void *)(index + 1)) == 0);
        if (!calls)
            getchar();
        running = 0;
        for (long index = 0; index < count; index++)
            pthread_join(threads[index], 0);
        printf("rounds %ld\n", rounds);
        if (calls)
            return 0;
    }
}
