/* A forking server with 300 workers. Each byte on standard input is a request, which one of them
   serves by calling `step_1` to `step_9`. */
#include <signal.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <unistd.h>

#define ALL(each) each(1) each(2) each(3) each(4) each(5) each(6) each(7) each(8) each(9)
#define DEFINE(number)                                                                             \
    __attribute__((noipa)) void step_##number(void) {                                              \
        for (volatile int work = 0; work < 3000; work++)                                           \
            ;                                                                                      \
    }
#define CALL(number) step_##number();
ALL(DEFINE)

int main(void) {
    for (int worker = 0; worker < 300; worker++)
        if (!fork()) {
            prctl(PR_SET_PDEATHSIG, SIGKILL);
            for (char byte; read(0, &byte, 1) == 1;) {
                ALL(CALL)
            }
            return 0;
        }
    puts("ready");
    fflush(stdout);
    pause();
}
