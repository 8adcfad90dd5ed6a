/* Calls `handle_request`, which causes 2 page faults, every few milliseconds until its input ends. */
#include <poll.h>

#include "rig.h"

PROBED void handle_request(char *pages)
{
    touch_pages(pages, 2);
}

int main(void)
{
    char *pages = map_pages(2);
    puts("ready");
    fflush(stdout);
    while (poll(&(struct pollfd){0, POLLIN}, 1, 5) == 0) {
        handle_request(pages);
        release_pages(pages, 2);
    }
}
