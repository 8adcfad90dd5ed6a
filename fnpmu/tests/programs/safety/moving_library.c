/* A library that moves the program's work() before main runs. */
#include "move.h"

long work(long);

__attribute__((constructor)) static void move_work(void) { move_page("mremap", work); }
