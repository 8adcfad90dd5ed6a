/* The frame of a hazard's program: one round to warm up, a pause for the probes, then ROUNDS. */
#pragma once

#include "rig.h"

#define ROUNDS 200

/* In the program that defines it, and in its libraries. */
extern char *fresh_pages;

/* Causes that many page faults, and calls nothing. */
static inline __attribute__((always_inline)) void fault(long count)
{
    touch_pages(fresh_pages, count);
    fresh_pages += count * PAGE;
}

/* Prints a digest of what `round` returns. */
static inline int run_rounds(long (*round)(long))
{
    unsigned long digest = 0;
    fresh_pages = map_pages(16384);
    for (long i = 0; i < 8; i++)
        round(i);
    pause_at("ready");
    for (long i = 0; i < ROUNDS; i++)
        digest = digest * 31 + round(i);
    printf("digest %lu\n", digest);
    return 0;
}
