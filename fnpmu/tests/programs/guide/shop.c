/* The server in the guide: two threads answer requests. It has three planted faults: page faults
   under a library call, a lock, and one dear type of request. Usage: shop [REQUESTS_OF_EACH] */
#include <pthread.h>
#include <string.h>

#include "regions/marker.h"
#include "rig.h"

#ifndef RECORD_PAGES
#define RECORD_PAGES 2
#endif

long sold;
static volatile long page_bytes = 40 * PAGE;
static pthread_mutex_t ledger = PTHREAD_MUTEX_INITIALIZER;

PROBED void copy(char *to, long pages) { touch_pages(to, pages); }

PROBED void parse(const char *request, char *buffer)
{
    copy(buffer, 1);
    NO_TAIL_CALL();
}

PROBED void look_up(const char *request, char *buffer)
{
    touch_pages(buffer + PAGE, RECORD_PAGES);
    for (volatile long rows = *request == 'S' ? 1000000 : 10000; rows > 0; rows--) {}
    copy(buffer + 20 * PAGE, 3);
    NO_TAIL_CALL();
}

PROBED void sell(long number)
{
    pthread_mutex_lock(&ledger);
    if (number % 50 == 0)
        __atomic_store_n(&sold, number, __ATOMIC_RELAXED);
    pthread_mutex_unlock(&ledger);
}

PROBED void render(char *buffer)
{
    memset(buffer + 24 * PAGE, ' ', page_bytes);
    NO_TAIL_CALL();
}

PROBED void handle(const char *request, char *buffer, long number)
{
    MARKER(shop, received);
    parse(request, buffer);
    MARKER(shop, parsed);
    look_up(request, buffer);
    sell(number);
    render(buffer);
    MARKER(shop, answered);
}

static void *serve(void *requests)
{
    char *buffer = map_pages(64);
    pthread_setname_np(pthread_self(), "worker");
    for (long number = 0; number < (long)requests; number++) {
        handle(number % 10 == 9 ? "SEARCH lamp" : number % 2 ? "BUY lamp" : "GET lamp", buffer, number);
        release_pages(buffer, 64);
        usleep(4000);
    }
    return 0;
}

static void *audit(void *unused)
{
    for (;; usleep(300000)) {
        pthread_mutex_lock(&ledger);
        usleep(20000);
        pthread_mutex_unlock(&ledger);
    }
    return unused;
}

int main(int argc, char **argv)
{
    pthread_t threads[3];
    for (int index = 0; index < 3; index++)
        CHECK(pthread_create(&threads[index], 0, index < 2 ? serve : audit, (void *)(argc > 1 ? atol(argv[1]) : 100000)) == 0);
    for (int index = 0; index < 2; index++)
        pthread_join(threads[index], 0);
}
