/* `scenes SCENE COUNT`: loads that are hard on the budget. Each pauses, runs, and prints `done`.

   rare      COUNT rounds of 40 rare functions once each, and then of `leaf` 20,000 times
   paced     COUNT calls of `middle`, which calls `leaf`, at 500 a second
   burst     COUNT calls of `middle`, all at once, after a quiet start
   caller    COUNT calls of `caller`, which has no faults of its own, and 10 in 200 calls of `leaf`
   bursts    COUNT bursts of 200,000 calls of `leaf`, a second apart
   tiny      COUNT rounds of 200 calls of `leaf`, with a sleep of a millisecond
   tail      COUNT calls of `rarely_jumps`, whose tail callee `leaf` runs 100 times as often
   jumps     the same, but `rarely_jumps` does jump
   switches  COUNT calls of `middle`, with 80,000 context switches after each
   many      calls of `leaf` for good in a second thread, and after a second pause a round of `rare`
   protects  COUNT calls of `mprotect`, and none of any function
   requests  3 processes that share COUNT requests at 300 a second, each of which passes 11 functions
   workers   100 processes that each call `middle` COUNT times, at once */
#define _GNU_SOURCE
#include <pthread.h>
#include <string.h>
#include <sys/wait.h>

#include "rig.h"

static char *pages;
static volatile int sink;

PROBED void leaf(int page)
{
    if (page)
        pages[page * PAGE] = 1;
    sink++;
}

PROBED void middle(void)
{
    leaf(0);
    NO_TAIL_CALL();
}

PROBED void caller(void)
{
    for (int call = 1; call <= 200; call++)
        leaf(call % 20 ? 0 : call / 20);
    NO_TAIL_CALL();
}

PROBED void rarely_jumps(int jumps)
{
    sink++;
    if (jumps)
        leaf(0);
}

#define TEN(each, tens) \
    each(tens##0) each(tens##1) each(tens##2) each(tens##3) each(tens##4) each(tens##5) \
        each(tens##6) each(tens##7) each(tens##8) each(tens##9)
#define FORTY(each) TEN(each, 1) TEN(each, 2) TEN(each, 3) TEN(each, 4)
#define DEFINE(number) \
    PROBED void rare_##number(void) { sink += number; }
#define CALL(number) rare_##number();
FORTY(DEFINE)
#define DEFINE_IDLE(number) \
    PROBED void idle_##number(void) { sink -= number; }
FORTY(DEFINE_IDLE)

static void leaves(int count)
{
    while (count--)
        leaf(0);
}

static int there[2], back[2];

static void *echo(void *unused)
{
    for (char byte; read(there[0], &byte, 1) == 1;)
        CHECK(write(back[1], &byte, 1) == 1);
    return unused;
}

static void switches(int count)
{
    pthread_t other;
    CHECK(pipe(there) == 0 && pipe(back) == 0 && pthread_create(&other, 0, echo, 0) == 0);
    while (count--) {
        middle();
        for (int trip = 0; trip < 40000; trip++)
            CHECK(write(there[1], "", 1) == 1 && read(back[0], (char[1]){}, 1) == 1);
    }
}

static void workers(int count)
{
    CHECK(pipe(there) == 0 && pipe(back) == 0);
    for (int worker = 0; worker < 100; worker++)
        if (fork() == 0) {
            close(there[1]), close(back[1]);
            CHECK(read(there[0], (char[1]){}, 1) == 0);
            while (count--)
                middle();
            _exit(read(back[0], (char[1]){}, 1));
        }
    pause_at("ready");
    close(there[1]);
    sleep(4);
    close(back[1]);
    while (wait(0) > 0) {}
}

static void *spin(void *unused)
{
    for (;;)
        leaf(0);
    return unused;
}

/* Its entry is emulated and never cold, so the budget can count it even where a trap is very dear. */
PROBED void reply(void) { __asm__ volatile("nop"); }

static void requests(int count)
{
    CHECK(pipe(there) == 0);
    for (int worker = 0; worker < 3; worker++)
        if (fork() == 0) {
            close(there[1]);
            while (read(there[0], (char[1]){}, 1) == 1) {
                TEN(CALL, 1)
                reply();
            }
            _exit(0);
        }
    for (pause_at("ready"); count--; usleep(rand() % 6666))
        CHECK(write(there[1], "", 1) == 1);
    pause_at("served");
}

static void round_of(const char *scene)
{
    if (!strcmp(scene, "rare")) {
        FORTY(CALL)
        leaves(20000), usleep(250000);
    } else if (!strcmp(scene, "paced")) {
        middle(), usleep(2000);
    } else if (!strcmp(scene, "burst")) {
        middle();
    } else if (!strcmp(scene, "caller")) {
        caller(), release_pages(pages, 11), usleep(2000);
    } else if (!strcmp(scene, "bursts")) {
        leaves(200000), sleep(1);
    } else if (!strcmp(scene, "many")) {
        CHECK(pthread_create((pthread_t[1]){}, 0, spin, 0) == 0);
        pause_at("busy");
        FORTY(CALL)
    } else if (!strcmp(scene, "protects")) {
        /* No guard is needed where the flags are known. */
        static volatile int flags = PROT_READ | PROT_WRITE;
        CHECK(mprotect(pages, PAGE, flags) == 0);
    } else if (!strcmp(scene, "tiny")) {
        leaves(200), usleep(1000);
    } else {
        rarely_jumps(!strcmp(scene, "jumps")), leaves(100), usleep(20000);
    }
}

int main(int argc, char **argv)
{
    CHECK(argc == 3);
    int count = atoi(argv[2]);
    pages = map_pages(11);
    if (!strcmp(argv[1], "workers")) {
        workers(count);
    } else if (!strcmp(argv[1], "requests")) {
        requests(count);
    } else {
        pause_at("ready");
        if (!strcmp(argv[1], "switches"))
            switches(count);
        else
            for (usleep(strcmp(argv[1], "burst") ? 0 : 1500000); count--;)
                round_of(argv[1]);
    }
    puts("done");
}
