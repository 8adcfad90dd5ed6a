/* The server in the guide: two threads answer requests. Usage: shop [REQUESTS_OF_EACH] */
#include <pthread.h>

#include "regions/marker.h"
#include "rig.h"

#ifndef RECORD_PAGES
#define RECORD_PAGES 10
#endif

long sold;

PROBED void copy(char *to, long pages) { touch_pages(to, pages); }

PROBED void parse(char *buffer)
{
    copy(buffer, 1);
    NO_TAIL_CALL();
}

PROBED void look_up(char *buffer, long request)
{
    touch_pages(buffer + PAGE, RECORD_PAGES);
    copy(buffer + 20 * PAGE, 3);
    if (request % 150 == 99)
        usleep(20000); /* A wait for the disk. */
    NO_TAIL_CALL();
}

PROBED void sell(long request)
{
    if (request % 50 == 0)
        __atomic_store_n(&sold, request, __ATOMIC_RELAXED);
}

PROBED void handle(char *buffer, long request)
{
    MARKER(shop, received);
    parse(buffer);
    MARKER(shop, parsed);
    look_up(buffer, request);
    sell(request);
    MARKER(shop, answered);
}

static void *serve(void *requests)
{
    char *buffer = map_pages(32);
    pthread_setname_np(pthread_self(), "worker");
    for (long request = 0; request < (long)requests; request++) {
        handle(buffer, request);
        release_pages(buffer, 32);
        usleep(4000);
    }
    return 0;
}

int main(int argc, char **argv)
{
    pthread_t threads[2];
    for (int index = 0; index < 2; index++)
        CHECK(pthread_create(&threads[index], 0, serve, (void *)(argc > 1 ? atol(argv[1]) : 100000)) == 0);
    for (int index = 0; index < 2; index++)
        pthread_join(threads[index], 0);
}
