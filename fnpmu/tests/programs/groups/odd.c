/* odd SCENE [COUNT ROUNDS]: stacks and arguments that are hard to get right. */
#include <signal.h>
#include <string.h>
#include <sys/wait.h>

#include "rig.h"

PROBED long leaf(long number)
{
    CHECK(getpid() > 0);
    return number;
}

PROBED void deep(int depth)
{
    depth > 0 ? deep(depth - 1) : (void)leaf(0);
    NO_TAIL_CALL();
}

static void handler(int signal)
{
    leaf(1);
    NO_TAIL_CALL();
}

/* GCC keeps the CFA of a realigned frame of variable size in memory. */
PROBED void realigned(int size)
{
    volatile char aligned[64] __attribute__((aligned(64))), variable[size];
    aligned[0] = variable[0] = leaf(2);
}

void undescribed(void);
long overwrites(long);
void instant(long);
__asm__(".text\n.globl undescribed, overwrites, instant\n"
        ".type undescribed,@function\nundescribed: push %rax\nmov $3,%edi\ncall leaf\npop %rax\nret\n"
        ".size undescribed,.-undescribed\n"
        /* The cheapest place for an entry probe is the `push`, where the argument is gone. */
        ".type overwrites,@function\noverwrites: mov %rdi,%rax\nxor %edi,%edi\npush %rbx\npop %rbx\nret\n"
        ".size overwrites,.-overwrites\n"
        ".type instant,@function\ninstant: ret\n.size instant,.-instant\n");

static __attribute__((noinline)) long cloned(long unused, long number) { return leaf(number) + 1; }

int main(int argc, char **argv)
{
    if (!strcmp(argv[1], "stacks")) {
        deep(200);
        signal(SIGUSR1, handler);
        raise(SIGUSR1);
        realigned(argc);
        undescribed();
    } else if (!strcmp(argv[1], "arguments")) {
        for (int call = 0; call < 3; call++)
            overwrites(41), instant(42), cloned(0, argc + call);
    } else if (!strcmp(argv[1], "forks")) {
        pause_at("ready");
        for (int child = 0; child < 20; child++)
            fork() ? wait(0) : (deep(1), exit(0), 0);
    } else {
        /* After each pause it calls `leaf` with the next COUNT numbers. */
        for (long round = 0, count = atol(argv[2]); round < atol(argv[3]); round++) {
            pause_at(round ? "done" : "ready");
            for (long number = round * count; number < (round + 1) * count; number++)
                leaf(number);
        }
        pause_at("done");
    }
}
