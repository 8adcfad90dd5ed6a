/* keyed THREADS [PLUGIN]: each thread makes 50 rounds of calls to `touch`, which faults on as many
   pages as its first argument says. Each way to `touch` has its own number of pages. */
#include <dlfcn.h>
#include <pthread.h>
#include <signal.h>
#include <string.h>
#include <sys/wait.h>

#include "../regions/marker.h"
#include "rig.h"

#ifndef FIRST_WORD
#define FIRST_WORD "one"
#endif
#ifndef RECURSIVE_PAGES
#define RECURSIVE_PAGES 3
#endif

static __thread char *pages;

PROBED long touch(long count, const char *word, int sign)
{
    touch_pages(pages, count);
    release_pages(pages, count);
    return 10 * count;
}

PROBED void parse(const char *request) { CHECK(strlen(request) > 0); }

static inline __attribute__((always_inline)) void inlined(void) { touch(2, "two", 1); }

PROBED void direct(void)
{
    touch(1, FIRST_WORD, -1); /* first site */
    inlined();
    NO_TAIL_CALL();
}

PROBED void recurse(int depth)
{
    if (depth > 0)
        recurse(depth - 1);
    else
        touch(RECURSIVE_PAGES, (const char *)8, 1);
    NO_TAIL_CALL();
}

PROBED long jump(void) { return touch(4, "(other)", 1); }

static int compare(const void *a, const void *b) { return touch(5, "five", 1) < 0; }

/* A frame of variable size is found by the frame pointer. */
PROBED void through_libc(int size)
{
    volatile int items[size];
    qsort((void *)items, size, sizeof *items, compare);
    NO_TAIL_CALL();
}

/* A handler that learns its request only once it has begun. */
PROBED void handle(const char *request)
{
    parse(request);
    direct();
    NO_TAIL_CALL();
}

PROBED void batch(void)
{
    parse("first of a batch");
    parse("second of a batch");
    NO_TAIL_CALL();
}

PROBED void round_of_calls(void)
{
    handle("SELECT 1");
    parse("UPDATE accounts");
    MARKER_WITH(keyed, stage, 7L, "late");
    recurse(2);
    jump();
    through_libc(2);
    batch();
    NO_TAIL_CALL();
}

static void *work(void *unused)
{
    avoid_preemption();
    pages = map_pages(8);
    for (int round = 0; round < 50; round++)
        round_of_calls();
    return unused;
}

int main(int argc, char **argv)
{
    work(0);
    pause_at("ready");
    pthread_t threads[8];
    for (int each = 1; each < atoi(argv[1]); each++)
        CHECK(pthread_create(&threads[each], 0, work, 0) == 0);
    work(0);
    for (int each = 1; each < atoi(argv[1]); each++)
        pthread_join(threads[each], 0);
    if (argc > 2) {
        void (*call_back)(void (*)(void)) = dlsym(dlopen(argv[2], RTLD_NOW), "call_back");
        CHECK(call_back);
        pause_at("loaded");
        call_back(direct);
    }
}
