/* A library whose function calls back into the program. */
#include "rig.h"

long callback(long i);

PROBED long in_library(long i) { return callback(i) + 1; }
