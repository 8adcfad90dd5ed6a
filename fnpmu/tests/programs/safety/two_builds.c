/* With -DPADDED, the probe sites of the plain build fall in the middle of instructions. */
#include "rig.h"

#if defined PADDED && defined __x86_64__
#define PAD(x) __asm__("movabs $0x0102030405060708, %%rcx; add %%rcx, %0; movabs $0x1111111111111111, %%rcx; xor %%rcx, %0" : "+r"(x) : : "rcx")
#elif defined PADDED
#define PAD(x) __asm__("add %0, %0, 77; eor %0, %0, 0xff" : "+r"(x))
#else
#define PAD(x)
#endif

#define STEP(n) \
    PROBED unsigned long step##n(unsigned long x) { \
        PAD(x); \
        return 5 * x + n; \
    }

STEP(1) STEP(2) STEP(3) STEP(4) STEP(5) STEP(6) STEP(7) STEP(8)

int main(void) {
    unsigned long x = 1;
    for (int i = 0; i < 10; i++) x = step1(step2(step3(step4(step5(step6(step7(step8(x))))))));
    printf("%lu\n", x);
}
