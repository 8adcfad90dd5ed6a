/* `fleeting COUNT`: forks COUNT children in turn. Each makes one call and ends, after a pause that
 * varies. They map many deleted files, which take long to inspect and can be opened only through
 * the process. So some children end just as fnpmu opens one. */
#include <fcntl.h>
#include <sys/wait.h>

#include "rig.h"

PROBED int work(int x) { return x * 3; }

int main(int argc, char **argv)
{
    for (int index = 0; index < 100; index++) {
        char path[4096];
        snprintf(path, sizeof path, "%s-%d", argv[0], index);
        CHECK(link(argv[0], path) == 0);
        int file = open(path, O_RDONLY);
        CHECK(mmap(0, PAGE, PROT_READ | PROT_EXEC, MAP_PRIVATE, file, 0) != MAP_FAILED);
        CHECK(close(file) == 0 && unlink(path) == 0);
    }
    for (long left = atol(argv[1]); left > 0; left--) {
        pid_t child = fork();
        if (child == 0) {
            usleep(left % 16 * 300);
            _exit(work(argc) != 6);
        }
        CHECK(waitpid(child, 0, 0) == child);
    }
}
