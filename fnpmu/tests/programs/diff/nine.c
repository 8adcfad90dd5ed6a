/* Nine functions, which turn hot after the pause. BUILD tells two builds apart. */
#include "rig.h"

volatile long sum;

#define HOT(n) PROBED void hot_##n(void) { sum += n + BUILD; }
HOT(1) HOT(2) HOT(3) HOT(4) HOT(5) HOT(6) HOT(7) HOT(8) HOT(9)

int main(void)
{
    for (pause_at("ready");;)
        hot_1(), hot_2(), hot_3(), hot_4(), hot_5(), hot_6(), hot_7(), hot_8(), hot_9();
}
