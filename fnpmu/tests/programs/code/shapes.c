// Functions of the shapes that compilers produce. They are analysed, never run.
#include <alloca.h>
#include <setjmp.h>
#include <stdlib.h>

#ifdef __clang__
#define KEEP __attribute__((noinline))
#else
#define KEEP __attribute__((noipa))
#endif

volatile int sink;
int (*volatile hook)(int);
jmp_buf target;

KEEP int leaf(int x) { return x * 3 + sink; }
KEEP int aborts(int x) { if (x == 7) abort(); return sink; }
KEEP int jumps_away(int x) { if (x) longjmp(target, 1); return sink; }

KEEP int tail(int x) { sink = x; return leaf(x); }
KEEP int tail_twice(int x) { sink = x; return tail(x); }
KEEP int tail_to_hook(int x) { return hook(x); }
KEEP int pong(int x);
KEEP int ping(int x) { if (x <= 0) return sink; return pong(x - 1); }
KEEP int pong(int x) { sink = x; return ping(x - 2); }
KEEP int tock(int x);
KEEP int tick(int x) { if (hook(x)) return sink; return tock(x - 1); }
KEEP int tock(int x) { sink = x; return tick(x - 2); }

#define CASES(more) \
    case 0: sink = 11; return 1; \
    case 1: sink += 2; return 2; \
    case 2: sink *= 3; return 5; \
    case 3: sink ^= 4; return 7; \
    case 4: sink -= 5; return 9; \
    case 5: sink |= 64; return 12; \
    case 6: sink &= 9; return 13; \
    case 7: sink <<= 1; return 17; \
    case 8: sink >>= 2; return 19; \
    case 9: sink = -sink; return 23; \
    case 10: sink = ~sink; return 29; \
    case 11: sink /= 7; return 31; \
    case 12: sink %= 9; return 37; \
    case 13: more;

KEEP int checked_switch(int x) { switch (x) { CASES(return 41) } return 0; }
KEEP int unchecked_switch(int x) { switch (x) { CASES(return 41) default: __builtin_unreachable(); } }
KEEP int switch_to_hook(int x) { switch (x) { CASES(return hook(x) + 1) default: __builtin_unreachable(); } }

KEEP int computed_goto(const unsigned char *code) {
    static const void *const labels[] = {&&add, &&call, &&stop};
    goto *labels[*code++];
add: sink++; goto *labels[*code++];
call: leaf(1); goto *labels[*code++];
stop: return sink;
}

KEEP __attribute__((cold)) void rare(void) { hook(0); }
KEEP int has_cold_part(int x) {
    int y = leaf(x);
    if (y == 42) { rare(); return leaf(y) + 1; }
    return y;
}

KEEP __attribute__((noreturn)) void gives_up(void) { for (;;) sink++; }
KEEP void ends_in_call(int x) { sink = x; gives_up(); }
KEEP int after_ends_in_call(int x) { return x + sink; }

KEEP void fill(char *buffer) { *buffer = sink; }
KEEP int variable_frame(int n) { char *buffer = alloca(n); fill(buffer); return *buffer; }
KEEP int huge_frame(void) { char buffer[1 << 20]; fill(buffer); return *buffer; }
KEEP int many(long a, long b, long c, long d, long e, long f, long g, char *h) { return a + g + *h; }
KEEP int aligned_frame(int n) {
    _Alignas(128) char aligned[128];
    char buffer[n];
    fill(buffer);
    fill(aligned);
    return many(1, 2, 3, 4, 5, 6, 7, aligned) + *buffer;
}

KEEP int first_choice(int x) { return x + sink; }
KEEP int second_choice(int x) { return x - sink; }
static int (*resolve(void))(int) { return sink ? first_choice : second_choice; }
int chosen(int x) __attribute__((ifunc("resolve")));
KEEP int tail_to_chosen(int x) { sink = x; return chosen(x); }

int main(void) { return 0; }
