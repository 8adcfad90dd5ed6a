// Every fourth call of `thrower` throws, through `middle`, to `catcher`.
#include <stdexcept>

#include "hazard.h"

char *fresh_pages;
static long destroyed;

struct Guard {
    ~Guard() { destroyed++; }
};

extern "C" PROBED long leaf(long i) { return i * i; }

extern "C" PROBED long thrower(long i)
{
    fault(2);
    if (i % 4 == 0)
        throw std::runtime_error("thrown");
    return leaf(i) + 1;
}

extern "C" PROBED long middle(long i)
{
    Guard guard;
    return thrower(i) + 1;
}

extern "C" PROBED long catcher(long i)
{
    fault(1);
    try {
        return middle(i) + destroyed;
    } catch (const std::exception &error) {
        return error.what()[0] + destroyed;
    }
}

int main() { return run_rounds(catcher); }
