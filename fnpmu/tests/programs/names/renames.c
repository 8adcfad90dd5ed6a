/* Threads that get their names after their last call of `work`. */
#include <pthread.h>

#include "rig.h"

static pthread_barrier_t has_worked;

PROBED int work(int n) { return n + 1; }

static void *end_soon(void *unused)
{
    work(1);
    pthread_setname_np(pthread_self(), "starting");
    pthread_setname_np(pthread_self(), "ended");
    return unused;
}

static void *stay(void *unused)
{
    work(1);
    work(2);
    pthread_barrier_wait(&has_worked);
    pause();
    return unused;
}

int main(void)
{
    pthread_t brief, lasting;
    pthread_barrier_init(&has_worked, 0, 2);
    pause_at("ready");
    CHECK(pthread_create(&brief, 0, end_soon, 0) == 0);
    CHECK(pthread_create(&lasting, 0, stay, 0) == 0);
    for (int n = 0; n < 3; n++)
        work(n);
    pthread_join(brief, 0);
    pthread_barrier_wait(&has_worked);
    pause_at("worked");
    pthread_setname_np(lasting, "named-by-main");
    pthread_setname_np(pthread_self(), "leader");
    pause_at("renamed");
}
