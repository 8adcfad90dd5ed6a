/* `stall PID`: holds each thread of PID that it finds waiting in `poll`, until its input ends.
 * fnpmu's collector waits there, and its HTTP server does not. */
#include <dirent.h>
#include <poll.h>
#include <sys/ptrace.h>
#include <sys/syscall.h>

#include "rig.h"

static int is_in_poll(const char *pid, const char *tid)
{
    char path[400];
    long number = -1;
    snprintf(path, sizeof path, "/proc/%s/task/%s/syscall", pid, tid);
    FILE *file = fopen(path, "r");
    if (!file)
        return 0;
    int is_waiting = fscanf(file, "%ld", &number) == 1;
    fclose(file);
    return is_waiting && number == SYS_ppoll;
}

int main(int argc, char **argv)
{
    char path[64];
    snprintf(path, sizeof path, "/proc/%s/task", argv[1]);
    while (poll(&(struct pollfd){0, POLLIN}, 1, 50) == 0) {
        DIR *threads = opendir(path);
        CHECK(threads);
        for (struct dirent *thread; (thread = readdir(threads));) {
            pid_t tid = atoi(thread->d_name);
            if (is_in_poll(argv[1], thread->d_name) && ptrace(PTRACE_SEIZE, tid, 0, 0) == 0)
                ptrace(PTRACE_INTERRUPT, tid, 0, 0);
        }
        closedir(threads);
    }
}
