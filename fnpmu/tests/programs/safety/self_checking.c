/* Compares work() in memory with its file, under the name that BoringSSL's FIPS module uses. */
#include <fcntl.h>
#include <string.h>

#include "rig.h"

extern char __executable_start[];

PROBED long work(long x) { return 3 * x + 1; }

PROBED int BORINGSSL_integrity_test(void) {
    char stored[8];
    off_t offset = (char *)work - __executable_start;
    CHECK(pread(open("/proc/self/exe", O_RDONLY), stored, sizeof stored, offset) == sizeof stored);
    return memcmp(stored, work, sizeof stored) == 0;
}

int main(void) {
    pause_at("ready");
    CHECK(BORINGSSL_integrity_test());
    return work(0) - 1;
}
