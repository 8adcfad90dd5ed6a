/* The measured function, for a program or a library. A SHIFT moves it and changes its code. */
#include "rig.h"

volatile long done;

#ifdef SHIFT
PROBED void padding(long step)
{
    for (int i = 0; i < SHIFT; i++)
        done = done * 0x1234567890abcdef + step;
}
#endif

PROBED void work(void)
{
#ifdef SHIFT
    padding(done);
#endif
    done++;
}
