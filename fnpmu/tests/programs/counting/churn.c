/* churn THREADS: each calls `visit` once, which causes one page fault, and ends. */
#include <pthread.h>

#include "rig.h"

enum { AT_ONCE = 20 };

PROBED void visit(char *page)
{
    touch_pages(page, 1);
}

static void *visitor(void *page)
{
    visit(page);
    return 0;
}

int main(int argc, char **argv)
{
    char *pages = map_pages(AT_ONCE);
    pthread_t threads[AT_ONCE];
    pthread_attr_t small;
    pthread_attr_init(&small);
    pthread_attr_setstacksize(&small, 256 << 10);
    pause_at("ready");
    /* The first runs alone: threads that race to the first probe hit each fault on its page. */
    for (long left = atol(argv[1]), count = 1; left > 0;) {
        for (int each = 0; each < count; each++)
            CHECK(pthread_create(&threads[each], &small, visitor, pages + each * PAGE) == 0);
        for (int each = 0; each < count; each++)
            pthread_join(threads[each], 0);
        release_pages(pages, AT_ONCE);
        left -= count;
        count = left < AT_ONCE ? left : AT_ONCE;
    }
}
