/* waits [FILE]: makes five calls that wait in each way, and with FILE also for the disk. For each
   call it prints its name, and the nanoseconds for which the kernel has had it blocked, runnable
   and running. */
#include <fcntl.h>
#include <pthread.h>
#include <semaphore.h>
#include <string.h>
#include <time.h>

#include "rig.h"

#define WAIT_NS 30000000
#define FILE_BYTES (16 << 20)

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static sem_t may_hold, holds, may_crowd;
static volatile int has_begun, has_crowded;
static int file;
static char *data, *mapped;

static long now(clockid_t clock)
{
    struct timespec time;
    clock_gettime(clock, &time);
    return time.tv_sec * 1000000000L + time.tv_nsec;
}

static long run_delay(void)
{
    long running, delay;
    FILE *statistics = fopen("/proc/thread-self/schedstat", "r");
    CHECK(statistics && fscanf(statistics, "%ld %ld", &running, &delay) == 2);
    fclose(statistics);
    return delay;
}

/* A hypervisor can stop the machine for any time between the request for a wait and its call. */
static void await_call(void)
{
    do
        usleep(WAIT_NS / 3000);
    while (!has_begun);
    has_begun = 0;
}

static void *hold(void *unused)
{
    while (sem_wait(&may_hold) == 0) {
        pthread_mutex_lock(&lock);
        sem_post(&holds);
        await_call();
        usleep(WAIT_NS / 1000);
        pthread_mutex_unlock(&lock);
    }
    return unused;
}

static void *crowd(void *unused)
{
    struct sched_param higher = {2};
    CHECK(pthread_setschedparam(pthread_self(), SCHED_FIFO, &higher) == 0);
    while (sem_wait(&may_crowd) == 0) {
        await_call();
        for (long end = now(CLOCK_MONOTONIC) + WAIT_NS; now(CLOCK_MONOTONIC) < end;) {}
        has_crowded = 1;
    }
    return unused;
}

PROBED void doze(void) { CHECK(usleep(WAIT_NS / 10000) == 0); }

/* Its longest wait is neither its first nor its last. */
PROBED void sleeps(void)
{
    doze();
    usleep(WAIT_NS / 1000);
    doze();
    NO_TAIL_CALL();
}

PROBED void locks(void)
{
    has_begun = 1;
    pthread_mutex_lock(&lock);
    pthread_mutex_unlock(&lock);
}

PROBED void spins(void)
{
    has_begun = 1;
    for (volatile long turns = 0; !has_crowded; turns++) {}
    has_crowded = 0;
}

/* It is woken while its neighbour has the CPU. */
PROBED void naps(void)
{
    has_begun = 1;
    usleep(WAIT_NS / 2000);
    while (!has_crowded) {}
    has_crowded = 0;
}

PROBED void syncs(void) { CHECK(fsync(file) == 0); }

/* A virtual disk can answer one read before the thread has gone to sleep. */
PROBED void faults(void)
{
    for (long at = 0; at < FILE_BYTES; at += FILE_BYTES / 16)
        CHECK(((volatile char *)mapped)[at] == 1);
}

static void call(const char *name, void (*function)(void))
{
    long runnable = -run_delay(), running = -now(CLOCK_THREAD_CPUTIME_ID), all = -now(CLOCK_MONOTONIC);
    function();
    all += now(CLOCK_MONOTONIC);
    running += now(CLOCK_THREAD_CPUTIME_ID);
    runnable += run_delay();
    printf("%s %ld %ld %ld\n", name, all - running - runnable, runnable, running);
}

int main(int argc, char **argv)
{
    cpu_set_t one;
    CPU_ZERO(&one);
    CPU_SET(sched_getcpu(), &one);
    CHECK(sched_setaffinity(0, sizeof one, &one) == 0);
    avoid_preemption();
    pthread_t thread;
    sem_init(&may_hold, 0, 0), sem_init(&holds, 0, 0), sem_init(&may_crowd, 0, 0);
    CHECK(pthread_create(&thread, 0, hold, 0) == 0 && pthread_create(&thread, 0, crowd, 0) == 0);
    data = memset(malloc(FILE_BYTES), 1, FILE_BYTES);
    pause_at("ready");
    for (int round = 0; round < 5; round++) {
        call("sleeps", sleeps);
        sem_post(&may_hold), sem_wait(&holds);
        call("locks", locks);
        sem_post(&may_crowd);
        call("spins", spins);
        sem_post(&may_crowd);
        call("naps", naps);
        if (argc < 2)
            continue;
        file = open(argv[1], O_RDWR | O_CREAT, 0600);
        CHECK(write(file, data, FILE_BYTES) == FILE_BYTES);
        call("syncs", syncs);
        CHECK(posix_fadvise(file, 0, 0, POSIX_FADV_DONTNEED) == 0);
        mapped = mmap(0, FILE_BYTES, PROT_READ, MAP_SHARED, file, 0);
        call("faults", faults);
        munmap(mapped, FILE_BYTES), close(file);
    }
}
