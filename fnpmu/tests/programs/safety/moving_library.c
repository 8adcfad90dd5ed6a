/* A library that moves the program's work() before main runs. It pauses as copying.c does. */
#include "move.h"

long work(long);

__attribute__((constructor)) static void move_work(int count) {
    if (count > 2) pause_at("ready");
    for (int i = 0; i < 10; i++) work(i);
    move_page("mremap", work);
}
