/* Takes the place of libc's `poll`, so that two files have a function of that name. */
#include <poll.h>
#include <time.h>

int poll(struct pollfd *files, nfds_t count, int milliseconds)
{
    return ppoll(files, count, &(struct timespec){0, milliseconds * 1000000L}, 0);
}
