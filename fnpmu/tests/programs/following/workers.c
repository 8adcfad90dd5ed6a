/* `workers WORKERS VISITORS`: a forking server. From the first pause until the second is over, its
   workers keep calling `work`. Then the visitors are forked one after the other, and each makes one
   call at once. It prints how many calls there were. */
#include <sys/wait.h>

#include "rig.h"

static struct {
    _Atomic long calls;
    _Atomic int is_over;
} *shared;

/* A call is nearly always open. */
PROBED void work(void)
{
    shared->calls++;
    usleep(2000);
    NO_TAIL_CALL();
}

int main(int argc, char **argv)
{
    int gate[2];
    shared = mmap(0, PAGE, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    CHECK(argc == 3 && shared != MAP_FAILED && pipe(gate) == 0);
    pid_t server = getpid();
    for (int workers = atoi(argv[1]); workers--;)
        if (!fork()) {
            close(gate[1]);
            CHECK(read(gate[0], gate, 1) == 0);
            do
                work();
            while (!shared->is_over && getppid() == server);
            _exit(0);
        }
    pause_at("ready");
    close(gate[1]);
    pause_at("working");
    for (int visitors = atoi(argv[2]); visitors--; wait(0))
        if (!fork()) {
            work();
            _exit(0);
        }
    shared->is_over = 1;
    while (wait(0) > 0) {}
    printf("calls %ld\n", shared->calls);
}
