/* Passes between two USDT markers, with 2,000 instructions between them. */
#include "../regions/marker.h"
#include "rig.h"

void looping(void);

int main(void)
{
    looping();
    pause_at("ready");
    for (int pass = 0; pass < 1000; pass++) {
        MARKER(app, begin);
        looping();
        MARKER(app, done);
    }
}
