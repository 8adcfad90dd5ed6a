/* Calls `work` 100 times at once, first of all from a constructor. Then it prints its effective
   user and its tracer. With an argument, it goes into the background and calls `work` 10 more
   times there, after a pause. */
#include <string.h>

#include "rig.h"

PROBED void work(void)
{
    NO_TAIL_CALL();
}

__attribute__((constructor)) static void first(void)
{
    work();
}

int main(int argc, char **argv)
{
    (void)argv;
    for (int i = 1; i < 100; i++)
        work();
    char line[256];
    FILE *status = fopen("/proc/self/status", "r");
    while (fgets(line, sizeof line, status))
        if (strncmp(line, "TracerPid:", 10) == 0)
            printf("user %d tracer %d\n", geteuid(), atoi(line + 10));
    fclose(status);
    fflush(stdout);
    if (argc == 1)
        return 0;

    CHECK(daemon(1, 1) == 0);
    snprintf(line, sizeof line, "background %d", getpid());
    pause_at(line);
    for (int i = 0; i < 10; i++)
        work();
    return 0;
}
