/* Passes once through each of nine sets of 32 USDT markers. */
#include "regions/marker.h"
#include "rig.h"

#define TWO(set, name) MARKER(set, name##0); MARKER(set, name##1);
#define EIGHT(set, name) TWO(set, name##a) TWO(set, name##b) TWO(set, name##c) TWO(set, name##d)
#define ALL(set) EIGHT(set, a) EIGHT(set, b) EIGHT(set, c) EIGHT(set, d)

int main(void)
{
    pause_at("ready");
    ALL(set1) ALL(set2) ALL(set3) ALL(set4) ALL(set5) ALL(set6) ALL(set7) ALL(set8) ALL(set9)
    pause_at("done");
}
