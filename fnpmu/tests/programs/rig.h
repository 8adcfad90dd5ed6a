/* What the test programs share, in C and C++. */
#pragma once

#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

/* Keeps a function whole and under its own name: no inlining, cloning or merging. */
#define PROBED __attribute__((noipa))

/* After a call, keeps it from becoming a jump. */
#define NO_TAIL_CALL() __asm__ volatile("")

#define CHECK(condition) \
    do { \
        if (!(condition)) { \
            fprintf(stderr, "%s:%d: failed: %s (%m)\n", __FILE__, __LINE__, #condition); \
            exit(70); \
        } \
    } while (0)

/* Prints a word, then waits for a line on standard input, or for its end. */
static inline void pause_at(const char *word)
{
    char byte;
    puts(word);
    fflush(stdout);
    while (read(0, &byte, 1) == 1 && byte != '\n') {}
}

/* Gives this thread a real-time priority, so that no ordinary task preempts it. Some kernels run
   no BPF program when certain tasks leave a CPU, and a call that such a task has preempted loses
   its events. Where the priority is refused, the program runs on without it. */
static inline void avoid_preemption(void)
{
    struct sched_param lowest = {1};
    sched_setscheduler(0, SCHED_FIFO, &lowest);
}

#define PAGE 4096

/* Maps small pages. They become writable only after huge pages are ruled out. Before Linux 6.7 they
   could otherwise merge with a new thread's stack, whose first fault would fill a huge page of both. */
static inline char *map_pages(long count)
{
    void *pages = mmap(0, count * PAGE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    CHECK(pages != MAP_FAILED);
    madvise(pages, count * PAGE, MADV_NOHUGEPAGE);
    CHECK(mprotect(pages, count * PAGE, PROT_READ | PROT_WRITE) == 0);
    return (char *)pages;
}

/* Causes one page fault for each page, if they are new or have been released. */
static inline __attribute__((always_inline)) void touch_pages(volatile char *pages, long count)
{
    for (long page = 0; page < count; page++)
        pages[page * PAGE] = 1;
}

static inline void release_pages(char *pages, long count)
{
    CHECK(madvise(pages, count * PAGE, MADV_DONTNEED) == 0);
}
