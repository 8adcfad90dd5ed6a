/* Twice: a recursion as deep as the argument, and a chain of 81 different functions. */
#include "hazard.h"

char *fresh_pages;

PROBED long descend(long levels)
{
    fault(1);
    long below = levels > 1 ? descend(levels - 1) : 0;
    __asm__ volatile("" : "+r"(below));
    return below + levels;
}

#define LINK(name, next) \
    PROBED long name(long i) { return next(i) * 3 % 1000003; }
#define FOUR(name, next) \
    LINK(name##d, next) LINK(name##c, name##d) LINK(name##b, name##c) LINK(name##a, name##b)
#define SIXTEEN(name, next) \
    FOUR(name##d, next) FOUR(name##c, name##da) FOUR(name##b, name##ca) FOUR(name##a, name##ba)

PROBED long link_end(long i)
{
    fault(1);
    return i;
}

SIXTEEN(link_e, link_end)
SIXTEEN(link_d, link_eaa)
SIXTEEN(link_c, link_daa)
SIXTEEN(link_b, link_caa)
SIXTEEN(link_a, link_baa)

int main(int argc, char **argv)
{
    CHECK(argc == 2);
    long levels = atol(argv[1]);
    fresh_pages = map_pages(3 * (levels + 1));
    descend(levels);
    link_aaa(1);
    pause_at("ready");
    for (int i = 1; i <= 2; i++)
        printf("%ld %ld\n", descend(levels), link_aaa(i));
}
