/* wrapper HOW PROGRAM ARG...: runs a program in one of the ways that other tools do. */
#define _GNU_SOURCE
#include <grp.h>
#include <pthread.h>
#include <signal.h>
#include <spawn.h>
#include <string.h>
#include <sys/ptrace.h>
#include <sys/wait.h>

#include "rig.h"

#define NOBODY 65534

static void await_success(void)
{
    int status;
    CHECK(wait(&status) > 0 && status == 0);
}

static void *spawn(void *words)
{
    CHECK(posix_spawn(0, *(char **)words, 0, 0, words, environ) == 0);
    await_success();
    return 0;
}

static void debug(char **words)
{
    pid_t child = fork();
    if (child == 0) {
        CHECK(ptrace(PTRACE_TRACEME, 0, 0, 0) == 0);
        CHECK(execv(words[0], words) == 0);
    }
    int status;
    CHECK(wait(&status) == child && WIFSTOPPED(status));
    CHECK(ptrace(PTRACE_DETACH, child, 0, 0) == 0);
    await_success();
}

static void set_signals_apart(void)
{
    int ignored[] = {SIGPIPE, SIGINT, SIGTERM, SIGHUP, SIGCHLD, SIGURG};
    for (unsigned i = 0; i < sizeof ignored / sizeof *ignored; i++)
        signal(ignored[i], SIG_IGN);
    sigset_t blocked;
    sigemptyset(&blocked);
    sigaddset(&blocked, SIGUSR1);
    sigaddset(&blocked, SIGURG);
    sigprocmask(SIG_BLOCK, &blocked, 0);
}

int main(int argc, char **argv)
{
    CHECK(argc > 2);
    char *how = argv[1], **words = argv + 2;
    if (strcmp(how, "thread") == 0) {
        pthread_t thread;
        CHECK(pthread_create(&thread, 0, spawn, words) == 0 && pthread_join(thread, 0) == 0);
    } else if (strcmp(how, "debugger") == 0) {
        debug(words);
    } else {
        if (strcmp(how, "signals") == 0)
            set_signals_apart();
        if (strcmp(how, "nobody") == 0)
            CHECK(setgroups(0, 0) == 0 && setgid(NOBODY) == 0 && setuid(NOBODY) == 0);
        CHECK(execvp(words[0], words) == 0);
    }
    return 0;
}
