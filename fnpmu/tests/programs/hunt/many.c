/* 200 functions. Of a round's 400 page faults, `faulter` has 300 and a hundred others one each.
   `burner` has most of the CPU time.

   many SPINS          works until its input ends
   many SPINS ROUNDS   does that many rounds, and exits with 7 */
#include <pthread.h>

#include "rig.h"

static char *pages;
static long spins;

#define SPIN(count) for (long left = (count); left; left--) __asm__ volatile("" : "+r"(left))

#define TEN(f, n) f(n##0) f(n##1) f(n##2) f(n##3) f(n##4) f(n##5) f(n##6) f(n##7) f(n##8) f(n##9)
#define NINETY(f, n) TEN(f, n##0) TEN(f, n##1) TEN(f, n##2) TEN(f, n##3) TEN(f, n##4) \
    TEN(f, n##5) TEN(f, n##6) TEN(f, n##7) TEN(f, n##8)
#define OTHERS(f) NINETY(f, 1) TEN(f, 19) NINETY(f, 2) \
    f(290) f(291) f(292) f(293) f(294) f(295) f(296) f(297)

#define DEFINE(n) \
    PROBED void other_##n(void) \
    { \
        if (n < 200) \
            touch_pages(pages + (n + 200) * PAGE, 1); \
        SPIN(20); \
    }
OTHERS(DEFINE)

PROBED void faulter(void)
{
    for (long page = 0; page < 300; page++)
        ((volatile char *)pages)[page * PAGE] = 1; /* the faulting line */
}

PROBED void burner(void)
{
    SPIN(spins);
}

static void *work(void *rounds)
{
    for (long left = (long)rounds; left; left--) {
        faulter();
#define CALL(n) other_##n();
        OTHERS(CALL)
        burner();
        release_pages(pages, 400);
    }
    return NULL;
}

int main(int count, char **words)
{
    pthread_t worker;
    pages = map_pages(400);
    spins = atol(words[1]);
    if (count > 2)
        return work((void *)atol(words[2])) ? 1 : 7;
    CHECK(pthread_create(&worker, NULL, work, (void *)-1L) == 0);
    pause_at("ready");
    return 0;
}
