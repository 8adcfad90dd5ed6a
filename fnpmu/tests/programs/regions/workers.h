/* Calls `work` 200 times in each of 3 threads, each time with 64 pages that will fault. */
#pragma once

#include <pthread.h>

#include "rig.h"

PROBED static void work(char *pages, int round);

static void *worker(void *unused)
{
    char *pages = map_pages(64);
    for (int round = 0; round < 200; round++) {
        work(pages, round);
        release_pages(pages, 64);
    }
    return unused;
}

static void run_workers(void)
{
    pthread_t threads[3];
    for (int thread = 0; thread < 3; thread++)
        CHECK(pthread_create(&threads[thread], 0, worker, 0) == 0);
    for (int thread = 0; thread < 3; thread++)
        pthread_join(threads[thread], 0);
}
