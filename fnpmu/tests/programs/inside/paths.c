/* `fill` touches 3 pages under `get`, and 5 under `put`. Usage: paths ROUNDS */
#include <pthread.h>
#include <setjmp.h>

#include "../rig.h"

#define THREADS 4

static long rounds;

PROBED void fill(char *pages, long count) { touch_pages(pages, count); }

PROBED void nothing(void) {}

PROBED void between(char *pages, long count)
{
    fill(pages, count);
    nothing();
    release_pages(pages, count);
    NO_TAIL_CALL();
}

/* Calls `fill` twice: once directly or by a tail call, and once through a function nobody probes. */
PROBED void get(char *pages, jmp_buf *escape)
{
    between(pages, 3);
    if (escape)
        longjmp(*escape, 1);
    fill(pages, 3);
}

PROBED void put(char *pages)
{
    volatile char deeper[256];
    deeper[0] = 0;
    between(pages, 5);
    deeper[1] = deeper[0];
}

static void *work(void *escapes)
{
    char *volatile pages = map_pages(5);
    static __thread jmp_buf escape;
    for (volatile long round = 0; round < rounds; round++) {
        if (!setjmp(escape))
            get(pages, escapes ? &escape : 0);
        release_pages(pages, 3);
        put(pages);
    }
    return 0;
}

int main(int argc, char **argv)
{
    pthread_t threads[THREADS];
    rounds = atol(argv[1]);
    pause_at("ready");
    for (int index = 0; index < THREADS; index++)
        CHECK(pthread_create(&threads[index], 0, work, argc > 2 ? argv : 0) == 0);
    for (int index = 0; index < THREADS; index++)
        pthread_join(threads[index], 0);
}
