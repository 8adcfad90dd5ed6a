/* Five places have a fifth of the page faults each. It starts work after its first pause, and
   every thread and process that works is born then. */
#include <pthread.h>
#include <string.h>
#include <sys/random.h>
#include <sys/wait.h>

#include "rig.h"

enum { EACH = 200 };
static char *pages;

/* void touch(char *pages, long count), to be run from anonymous memory. */
#ifdef __x86_64__
static const unsigned char CODE[] = {0xc6, 0x07, 0x01, 0x48, 0x81, 0xc7, 0x00, 0x10, 0x00,
                                     0x00, 0x48, 0xff, 0xce, 0x75, 0xf1, 0xc3};
#else
static const unsigned CODE[] = {0x39000001, 0x91400400, 0xf1000421, 0x54ffffa1, 0xd65f03c0};
#endif
static void (*jitted)(char *, long);

PROBED void hostile(void) __asm__("\"#a: [b]*'c' {d}, &e\"");
PROBED void hostile(void)
{
    touch_pages(pages, EACH);
}

PROBED __attribute__((cold)) void rarely(void) {}

/* Half of its faults are in `split.cold`. */
PROBED void split(int always)
{
    touch_pages(pages + EACH * PAGE, EACH / 2);
    if (always) {
        rarely();
        touch_pages(pages + EACH * 3 / 2 * PAGE, EACH / 2);
    }
}

PROBED void *main_loop(void *unused)
{
    for (;;) {
        touch_pages(pages + 2 * EACH * PAGE, EACH);
        hostile();
        split(1);
        jitted(pages + 3 * EACH * PAGE, EACH);
        /* The kernel takes these faults. */
        CHECK(getrandom(pages + 4 * EACH * PAGE, EACH * PAGE, 0) > 0);
        release_pages(pages, 5 * EACH);
    }
    return unused;
}

int main(void)
{
    pthread_t worker;
    char *code = map_pages(1);
    memcpy(code, CODE, sizeof CODE);
    CHECK(mprotect(code, PAGE, PROT_READ | PROT_EXEC) == 0);
    __builtin___clear_cache(code, code + PAGE);
    jitted = (void (*)(char *, long))code;
    pages = map_pages(5 * EACH);
    pause_at("ready");
    if (fork())
        return wait(NULL) < 0;
    CHECK(pthread_create(&worker, NULL, main_loop, NULL) == 0);
    pause_at("working");
    return 0;
}
