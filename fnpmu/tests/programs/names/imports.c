// After a pause, calls functions of libraries and IFUNCs, 100 times each.
#include <string.h>
#include <time.h>

#include "rig.h"

volatile long sink;
char *volatile text = "text";

#ifdef VERSIONS
int first(void), second(void);
__asm__(".symver first, answer@V1\n.symver second, answer@V2");
#endif

// The resolver goes by the number of arguments, which lies at the end of the stack.
extern long *__libc_stack_end;
PROBED static void plain(void) { sink += 1; }
PROBED static void fancy(void) { sink += 2; }
static void (*resolve(void))(void) { return *__libc_stack_end > 1 ? fancy : plain; }
void moody(void) __attribute__((ifunc("resolve")));

// The kernel takes no probe on its first instruction.
void awkward(volatile long *);
__asm__(".text\n.globl awkward\n.type awkward, %function\nawkward:\n"
#ifdef __x86_64__
        "lock incq (%rdi)\n"
#else
        "ldxr x1, [x0]\nclrex\n"
#endif
        "ret\n.size awkward, . - awkward\n");

int main(void)
{
    sink += strlen(text) + time(0);
    pause_at("ready");
    for (int n = 0; n < 100; n++) {
#ifdef VERSIONS
        sink += first() + second() + second();
#endif
        sink += strlen(text) + time(0);
        // Too big for malloc's caches.
        void *volatile block = malloc(5000);
        free(block);
        moody();
        awkward(&sink);
    }
    _exit(0);
}
