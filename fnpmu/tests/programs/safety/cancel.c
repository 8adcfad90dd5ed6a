/* Each thread returns from `wait_if` once, and is then cancelled in it. With -fexceptions, its
   clean-up runs only if the unwinder gets past that frame. */
#include <pthread.h>

#include "hazard.h"

char *fresh_pages;
static long cleaned;

PROBED long wait_if(long forever)
{
    while (forever)
        pause();
    return 1;
}

static void clean_up(void *amount) { cleaned += (long)amount; }

static void *thread_main(void *amount)
{
    pthread_cleanup_push(clean_up, amount);
    wait_if(wait_if(0));
    pthread_cleanup_pop(0);
    return 0;
}

static long cancel_one(long i)
{
    pthread_t thread;
    void *result;
    CHECK(pthread_create(&thread, 0, thread_main, (void *)i) == 0);
    CHECK(pthread_cancel(thread) == 0);
    CHECK(pthread_join(thread, &result) == 0 && result == PTHREAD_CANCELED);
    return cleaned;
}

int main(void) { return run_rounds(cancel_one); }
