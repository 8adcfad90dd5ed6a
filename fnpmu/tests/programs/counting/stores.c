/* stores CALLS: in each of 4 threads, `update` stores to `hits` 7 times a call. Its caller does
   too, and its neighbour gets stores of its own. Prints the address of `hits`. */
#include <pthread.h>
#include <sched.h>

#include "rig.h"

enum { THREADS = 4 };

volatile long hits, neighbour;

PROBED void update(void)
{
    for (int store = 0; store < 7; store++) {
        hits = store;
        neighbour = hits;
        if (store == 3)
            sched_yield();
    }
}

static void *worker(void *calls)
{
    for (long call = 0; call < (long)calls; call++) {
        hits = 0;
        update();
    }
    return 0;
}

int main(int argc, char **argv)
{
    pthread_t threads[THREADS];
    printf("address %p\n", &hits);
    pause_at("ready");
    for (int each = 0; each < THREADS; each++)
        CHECK(pthread_create(&threads[each], 0, worker, (void *)atol(argv[1])) == 0);
    for (int each = 0; each < THREADS; each++)
        pthread_join(threads[each], 0);
}
