/* Calls one function in a chosen pattern, and reports what it really did.
 *
 *   load MODE SECONDS APART_NS
 *
 * It prints `ready`, waits for a line, and at its end prints `calls N faults N seconds S`.
 *
 *   busy      flat out, with APART_NS of work between calls
 *   paced     sleeps between batches that come at fixed times, as from a client
 *   periodic  busy for 13 ms of every 50
 *   mixed     busy, and every 50th call faults on 20 pages and sleeps
 *   turning   `quiet` is called ten times a second, and `work` turns from quiet to flat out half-way
 */
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

enum { PAGES = 20 };
static volatile char *pages;
static long page_size;
static uint64_t calls, faults, quiet_calls;
volatile uint64_t sink;

static uint64_t now(void) {
    struct timespec t;
    clock_gettime(CLOCK_MONOTONIC, &t);
    return t.tv_sec * 1000000000ull + t.tv_nsec;
}

static void sleep_until(uint64_t ns) {
    struct timespec t = {ns / 1000000000, ns % 1000000000};
    clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &t, 0);
}

/* The frame gives it an entry instruction that the kernel emulates. */
__attribute__((noipa, optimize("no-omit-frame-pointer", "no-shrink-wrap"))) void work(int touch) {
    volatile int count = touch;
    for (int page = 0; page < count; page++)
        pages[page * page_size] = 1;
}

__attribute__((noipa)) void mixed(int is_long) {
    work(is_long ? PAGES : 1);
    if (is_long)
        usleep(1000);
    sink++;
}

/* Never called. With ret probes it borrows the return of `work`, which is. */
__attribute__((noipa)) void forwards(int touch) { work(touch + 1); }

__attribute__((noipa)) void quiet(void) { sink++; }

static void call(void (*function)(int), int argument, int touched) {
    function(argument);
    calls++;
    faults += touched;
    if (touched)
        madvise((void *)pages, touched * page_size, MADV_DONTNEED);
}

/* Spins for a time of its own, so that time lost to a probe is not made up. */
static void spin(uint64_t ns) {
    if (ns)
        for (uint64_t end = now() + ns; now() < end;)
            ;
}

int main(int argc, char **argv) {
    if (argc != 4)
        return 2;
    const char *mode = argv[1];
    uint64_t length = atof(argv[2]) * 1e9, apart = atoll(argv[3]);
    int touch = apart >= 5000;
    page_size = sysconf(_SC_PAGESIZE);
    pages = mmap(0, PAGES * page_size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    puts("ready");
    fflush(stdout);
    getchar();

    uint64_t start = now(), next = start, rounds = 0;
    for (uint64_t t = start; t < start + length; t = now()) {
        if (!strcmp(mode, "paced")) {
            for (int i = 0; i < 10; i++)
                call(work, touch, touch);
            sleep_until(next += 10 * apart);
        } else if (!strcmp(mode, "periodic") && (t - start) % 50000000 >= 13000000) {
            sleep_until(t - (t - start) % 50000000 + 50000000);
        } else if (!strcmp(mode, "mixed")) {
            int is_long = calls % 50 == 0;
            call(mixed, is_long, is_long ? PAGES : 1);
            spin(apart);
        } else if (!strcmp(mode, "turning")) {
            if (rounds++ % 10 == 0)
                quiet(), quiet_calls++;
            for (next = now() + 10000000; t - start > length / 2 && now() < next;)
                call(work, 0, 0);
            call(work, 0, 0);
            sleep_until(next);
        } else {
            for (int i = 0; i < (apart ? 1 : 1000); i++)
                call(work, touch, touch);
            spin(apart);
        }
    }
    printf("calls %lu faults %lu seconds %f quiet %lu\n", calls, faults, (now() - start) / 1e9, quiet_calls);
    return 0;
}
