/* Waits for SIGINT or SIGTERM. Then it pauses, does its last work, says how many of those signals
   it has had, and exits with 7. */
#include <signal.h>

#include "rig.h"

static volatile sig_atomic_t signals;

static void count(int number)
{
    (void)number;
    signals++;
}

PROBED void save(char *page)
{
    touch_pages(page, 1);
}

int main(void)
{
    sigset_t both, before;
    sigemptyset(&both);
    sigaddset(&both, SIGINT);
    sigaddset(&both, SIGTERM);
    sigprocmask(SIG_BLOCK, &both, &before);
    signal(SIGINT, count);
    signal(SIGTERM, count);
    printf("ready %d\n", getpid());
    fflush(stdout);
    while (!signals)
        sigsuspend(&before);
    sigprocmask(SIG_SETMASK, &before, 0);

    pause_at("stopping");
    char *pages = map_pages(100);
    for (int i = 0; i < 100; i++)
        save(pages + i * PAGE);
    printf("saved after %d signals\n", signals);
    return 7;
}
