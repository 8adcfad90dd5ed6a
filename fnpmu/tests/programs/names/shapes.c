// One of each shape that a C function's name can take. Link with twin.c, at -O2.
// With an argument N, main calls each function in its loop N times.
#include <stdio.h>
#include <stdlib.h>

#define KEPT __attribute__((noipa))

volatile long sink;

KEPT static void local(void) { sink += 1; }
KEPT static void twin(void) { sink += 2; }
void call_other_twin(void);

KEPT void main_test(void) { sink += 3; }

KEPT void __renamed(void) { sink += 4; }
void renamed(void) __attribute__((alias("__renamed")));

static void picked_fast(void) { sink += 5; }
static void (*picked_resolver(void))(void) { return picked_fast; }
void picked(void) __attribute__((ifunc("picked_resolver")));

// GCC makes cloned.constprop.0 of this.
__attribute__((noinline)) static void cloned(int step, long times)
{
    while (times--)
        sink += step;
}

// GCC moves the unlikely branch to chilly.cold.
__attribute__((cold, noipa)) void complain(void) { puts("unlikely"); }
KEPT void chilly(long value)
{
    if (value == -7) {
        complain();
        sink += 6;
        complain();
    }
    sink += 7;
}

// GCC inlines the test into callers and leaves the rest as split.part.0.
void split(long value)
{
    if (__builtin_expect(value >= 0, 1))
        return;
    for (int i = 0; i < 3; i++) {
        printf("%ld %ld %d\n", value, sink, i);
        printf("%ld %ld %d\n", sink, value, i + 1);
        printf("%ld %ld %d\n", sink, sink, i + 2);
        printf("%ld %ld %d\n", value, value, i + 3);
    }
}
KEPT void split_caller(long value)
{
    split(value);
    split(value + 1);
}

__attribute__((always_inline)) static inline void always_inlined(void) { sink += 8; }
__attribute__((always_inline)) inline void sometimes_inlined(void) { sink += 9; }
extern void sometimes_inlined(void);
void (*volatile indirect)(void) = sometimes_inlined;

// No .size and no .type.
void bare_assembly(void);
__asm__(".text\n.globl bare_assembly\nbare_assembly:\n.cfi_startproc\nnop\nret\n.cfi_endproc\n");

int main(int argc, char **argv)
{
    for (long n = argc > 1 ? atol(argv[1]) : 1; n > 0; n--) {
        local();
        twin();
        call_other_twin();
        main_test();
        renamed();
        picked();
        cloned(3, argc);
        chilly(n);
        split_caller(n);
        always_inlined();
        always_inlined();
        always_inlined();
        sometimes_inlined();
        sometimes_inlined();
        indirect();
        bare_assembly();
    }
    return 0;
}
