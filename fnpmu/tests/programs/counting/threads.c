/* threads early|late CALLS: 8 threads sleep and migrate inside `work`, in which thread N causes
   2 + N % 4 page faults. They are born before the pause, or after it. */
#include <pthread.h>
#include <sched.h>
#include <string.h>
#include <time.h>

#include "rig.h"

enum { THREADS = 8, BATCH = 64 };

static long calls;
static pthread_barrier_t start;
static cpu_set_t allowed;

static void move_to_next_cpu(void)
{
    int cpu = sched_getcpu();
    do cpu = (cpu + 1) % CPU_SETSIZE;
    while (!CPU_ISSET(cpu, &allowed));
    cpu_set_t only;
    CPU_ZERO(&only);
    CPU_SET(cpu, &only);
    CHECK(sched_setaffinity(0, sizeof only, &only) == 0);
}

static void disturb(long call)
{
    if (call % 4 == 0)
        nanosleep(&(struct timespec){.tv_nsec = 20000}, 0);
    if (call % 32 == 0)
        move_to_next_cpu();
}

PROBED void work(char *pages, long count, long call)
{
    touch_pages(pages, 1);
    disturb(call);
    touch_pages(pages + PAGE, count - 1);
}

static void *worker(void *number)
{
    long count = 2 + (long)number % 4;
    /* No page is used twice: a CPU that the thread has left could still have it in its TLB. */
    char name[16], *pages = map_pages(calls * count);
    sprintf(name, "worker-%ld", (long)number);
    pthread_setname_np(pthread_self(), name);
    /* The first run causes page faults of its own, in its code and its stack. */
    disturb(0);
    pthread_barrier_wait(&start);
    for (long call = 0; call < calls; call++) {
        work(pages + call * count * PAGE, count, call);
        if (call % BATCH == BATCH - 1)
            release_pages(pages + (call + 1 - BATCH) * count * PAGE, BATCH * count);
    }
    return 0;
}

int main(int argc, char **argv)
{
    int late = strcmp(argv[1], "late") == 0;
    pthread_t threads[THREADS];
    calls = atol(argv[2]);
    CHECK(sched_getaffinity(0, sizeof allowed, &allowed) == 0);
    pthread_barrier_init(&start, 0, THREADS + 1);
    if (late)
        pause_at("ready");
    for (long number = 0; number < THREADS; number++)
        CHECK(pthread_create(&threads[number], 0, worker, (void *)number) == 0);
    if (!late)
        pause_at("ready");
    pthread_barrier_wait(&start);
    for (int number = 0; number < THREADS; number++)
        pthread_join(threads[number], 0);
}
