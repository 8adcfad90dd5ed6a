/* Replaces the page of work() with a copy, as the libraries do that move code to huge pages.
 *
 * Usage: copying HOW [wait]. HOW is one of the ways in move.h, or `constructor` if a linked library
 * does it. With `wait`, it pauses before the copy, and again after it. If it is built with PLUGIN,
 * it pauses once and then loads the library HOW, which does it. */
#include <dlfcn.h>

#include "move.h"

PROBED __attribute__((section("moved"), aligned(4096))) long work(long x) {
    __asm__ volatile("" : "+r"(x));
    return 3 * x + 1;
}

/* Keeps other code out of that page. */
__asm__(".pushsection moved, \"ax\"\n.subsection 1\n.balign 4096\n.popsection");

int main(int count, char **arguments) {
    if (count > 2 && strcmp(arguments[1], "constructor") != 0) pause_at("ready");
    long sum = 0;
    for (int i = 0; i < 10; i++) sum += work(i);
#ifdef PLUGIN
    pause_at("ready");
    CHECK(dlopen(arguments[1], RTLD_NOW));
#else
    move_page(arguments[1], work);
#endif
    if (count > 2) pause_at("moved");
    for (int i = 0; i < 10; i++) sum += work(i);
    printf("sum %ld\n", sum);
    return 0;
}
