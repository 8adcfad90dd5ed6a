/* A handler runs inside `interrupted`: on the "same" stack, or on one "above" or "below" it. */
#include <pthread.h>
#include <signal.h>
#include <string.h>

#include "hazard.h"

#define STACK (64 * PAGE)

char *fresh_pages;
static volatile long handled;

PROBED long in_handler(void)
{
    fault(2);
    return handled + 1;
}

static void handler(int signal) { handled = in_handler() + signal; }

PROBED long interrupted(long i)
{
    fault(1);
    raise(SIGUSR1);
    __asm__ volatile("" ::: "memory");
    fault(2);
    return handled + i;
}

PROBED long outer(long i) { return interrupted(i) + 1; }

static void *thread_main(void *alternate)
{
    if (alternate)
        CHECK(sigaltstack(&(stack_t){.ss_sp = alternate, .ss_size = STACK}, 0) == 0);
    run_rounds(outer);
    return 0;
}

int main(int argc, char **argv)
{
    pthread_t thread;
    pthread_attr_t attributes;
    char *stacks = map_pages(3 * STACK / PAGE), *alternate = 0;
    CHECK(argc == 2);
    if (strcmp(argv[1], "same") != 0)
        alternate = strcmp(argv[1], "above") == 0 ? stacks + 2 * STACK : stacks;
    sigaction(SIGUSR1, &(struct sigaction){.sa_handler = handler, .sa_flags = SA_ONSTACK}, 0);
    pthread_attr_init(&attributes);
    pthread_attr_setstack(&attributes, stacks + STACK, STACK);
    CHECK(pthread_create(&thread, &attributes, thread_main, alternate) == 0);
    return pthread_join(thread, 0);
}
