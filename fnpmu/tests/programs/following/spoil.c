/* Takes the steps that its arguments name: pause, call (`work`, 1,000 times), and three that spoil
   the page of `work` for the kernel's probes. */
#include <string.h>

#include "rig.h"

PROBED __attribute__((aligned(PAGE), section("spoiled"))) long work(long x) { return 3 * x + 1; }
/* Nothing else may be on that page. */
__asm__(".pushsection spoiled, \"ax\"\n.subsection 1\n.balign 4096\n.popsection");

int main(int argc, char **argv)
{
    for (char **step = argv + 1; *step; step++) {
        if (!strcmp(*step, "pause"))
            pause_at("ready");
        if (!strcmp(*step, "call"))
            for (long call = 0; call < 1000; call++)
                CHECK(work(call) == 3 * call + 1);
        if (!strcmp(*step, "drop"))
            release_pages((char *)work, 1);
        if (!strcmp(*step, "unprotect"))
            CHECK(mprotect(work, PAGE, PROT_READ | PROT_WRITE | PROT_EXEC) == 0);
        if (!strcmp(*step, "copy")) {
            char *copy = memcpy(map_pages(1), work, PAGE);
            CHECK(mprotect(copy, PAGE, PROT_READ | PROT_EXEC) == 0);
            CHECK(mremap(copy, PAGE, PAGE, MREMAP_MAYMOVE | MREMAP_FIXED, work) == work);
        }
    }
}
