/* Work that is soon over. It begins after the first pause, and a second one follows it.

   fleeting flood               100,000 page faults on one CPU
   fleeting threads             without end: a thread spins for 350 us, then the main one for 150
   fleeting load LIBRARY...     calls `first` or `second` in each, loaded where the last one was

   With -DLIBRARY=NAME it is such a library. */
#include <dlfcn.h>
#include <pthread.h>
#include <sched.h>
#include <string.h>
#include <time.h>

#include "rig.h"

#ifdef LIBRARY
PROBED void LIBRARY(char *pages)
{
    touch_pages(pages, 100); /* the calling line */
}
#else
static inline __attribute__((always_inline)) long used_us(void)
{
    struct timespec now;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    return now.tv_sec * 1000000 + now.tv_nsec / 1000;
}

static inline __attribute__((always_inline)) void spin(long us)
{
    for (long end = used_us() + us; used_us() < end;)
        for (long left = 20000; left; left--)
            __asm__ volatile("" : "+r"(left));
}

PROBED void *brief(void *unused)
{
    spin(350);
    return unused;
}

PROBED void steady(void)
{
    spin(150);
}

int main(int count, char **words)
{
    char *pages = map_pages(100);
    cpu_set_t here;
    CPU_ZERO(&here);
    CPU_SET(sched_getcpu(), &here);
    CHECK(sched_setaffinity(0, sizeof here, &here) == 0);
    pause_at("ready");
    for (int round = 0; round < 1000 && !strcmp(words[1], "flood"); round++) {
        touch_pages(pages, 100);
        release_pages(pages, 100);
    }
    for (pthread_t thread; !strcmp(words[1], "threads"); steady())
        CHECK(!pthread_create(&thread, 0, brief, 0) && !pthread_join(thread, 0));
    void *library = 0;
    for (int at = 2; at < count; at++) {
        CHECK(!library || !dlclose(library));
        CHECK(library = dlopen(words[at], RTLD_NOW));
        void (*touch)(char *) = dlsym(library, "first") ?: dlsym(library, "second");
        touch(pages);
        release_pages(pages, 100);
    }
    pause_at("done");
}
#endif
