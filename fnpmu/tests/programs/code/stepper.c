// Single-steps itself through epilogues.s and a part of the C library, and writes the registers
// before each instruction to standard output.
#define _GNU_SOURCE
#include <fnmatch.h>
#include <regex.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <ucontext.h>

enum { TRAP_FLAG = 0x100, MOST_STEPS = 1 << 20 };

extern void (*shapes[])(long);
static greg_t trace[MOST_STEPS][4];
static long steps;

static void record(int signal, siginfo_t *info, void *context) {
    greg_t *registers = ((ucontext_t *)context)->uc_mcontext.gregs, *step = trace[steps++];
    if (steps == MOST_STEPS) abort();
    step[0] = registers[REG_RIP];
    step[1] = registers[REG_RSP];
    step[2] = registers[REG_RBP];
    step[3] = registers[REG_EFL];
}

static int by_text(const void *a, const void *b) { return strcmp(a, b); }

__attribute__((noipa)) static void tour(void) {
    for (int shape = 0; shapes[shape]; shape++)
        for (long number = 0; number < 8; number++)
            shapes[shape](number);

    char words[12][48];
    for (int i = 0; i < 12; i++) {
        snprintf(words[i], sizeof words[i], "%x %.*g %-4s", i * 7919 % 97, i, 1.7 / (i + 1), "ab");
        char *copy = realloc(strdup(words[i]), 100 * i + 50), *end;
        strtol(copy, &end, 16);
        strtod(end, &end);
        fnmatch("*[0-5].?*", copy, 0);
        free(copy);
    }
    qsort(words, 12, sizeof words[0], by_text);
    regex_t pattern;
    regmatch_t matches[3];
    regcomp(&pattern, "^([0-9]+|[a-f]) (.*)b", REG_EXTENDED);
    regexec(&pattern, words[3], 3, matches, 0);
    regfree(&pattern);
    struct tm time = {0};
    strptime("2001-02-03 04:05", "%Y-%m-%d %H:%M", &time);
    strftime(words[0], sizeof words[0], "%c %j %V", &time);
    sscanf(words[0], "%3s %s %d", words[1], words[2], &time.tm_mday);
}

int main(void) {
    sigaction(SIGTRAP, &(struct sigaction){.sa_sigaction = record, .sa_flags = SA_SIGINFO}, 0);
    __asm__ volatile("pushf; orq %0, (%%rsp); popf" : : "i"(TRAP_FLAG) : "memory");
    tour();
    __asm__ volatile("pushf; andq %0, (%%rsp); popf" : : "i"(~TRAP_FLAG) : "memory");
    return fwrite(trace, sizeof trace[0], steps, stdout) != steps;
}
