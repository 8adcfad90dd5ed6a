#include "hazard.h"

PROBED long in_library(long i)
{
    fault(2);
    return i * 5;
}
