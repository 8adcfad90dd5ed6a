/* After each pause, forks for three seconds, and prints the median and the longest time that `fork`
   has taken, in microseconds. */
#include <sys/wait.h>
#include <time.h>

#include "rig.h"

static long now(void)
{
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * 1000000 + time.tv_nsec / 1000;
}

static int by_value(const void *a, const void *b)
{
    return *(long *)a - *(long *)b;
}

int main(void)
{
    static long times[4000];
    for (int turn = 0; turn < 2; turn++) {
        pause_at("ready");
        int count = 0;
        for (long end = now() + 3000000, start; (start = now()) < end; usleep(1000)) {
            if (!fork())
                _exit(0);
            times[count++] = now() - start;
            wait(0);
        }
        qsort(times, count, sizeof *times, by_value);
        printf("forks: median %ld us, longest %ld us\n", times[count / 2], times[count - 1]);
    }
}
