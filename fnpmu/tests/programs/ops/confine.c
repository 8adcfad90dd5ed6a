/* confine CAPABILITIES SYSTEM_CALLS PROGRAM ARG...: runs a program as nobody, as systemd would.
 * CAPABILITIES is a bit mask. SYSTEM_CALLS is "all", or the allowed numbers with commas between. */
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <grp.h>
#include <linux/capability.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

#include "rig.h"

#define NOBODY 65534

static void allow_only(char *numbers)
{
    static struct sock_filter steps[BPF_MAXINSNS] = {BPF_STMT(BPF_LD | BPF_W | BPF_ABS, 0)};
    unsigned short count = 1;
    for (char *number = strtok(numbers, ","); number; number = strtok(0, ",")) {
        CHECK(count + 3 <= BPF_MAXINSNS);
        steps[count++] = (struct sock_filter)BPF_JUMP(BPF_JMP | BPF_JEQ, atoi(number), 0, 1);
        steps[count++] = (struct sock_filter)BPF_STMT(BPF_RET, SECCOMP_RET_ALLOW);
    }
    steps[count++] = (struct sock_filter)BPF_STMT(BPF_RET, SECCOMP_RET_ERRNO | EPERM);
    CHECK(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &(struct sock_fprog){count, steps}) == 0);
}

int main(int argc, char **argv)
{
    CHECK(argc > 3);
    unsigned long mask = strtoul(argv[1], 0, 0);
    /* The folders above it may be closed to the user nobody. */
    int program = open(argv[3], O_RDONLY | O_CLOEXEC);
    CHECK(program >= 0);

    CHECK(prctl(PR_SET_KEEPCAPS, 1) == 0);
    CHECK(setgroups(0, 0) == 0 && setgid(NOBODY) == 0 && setuid(NOBODY) == 0);
    struct __user_cap_header_struct header = {_LINUX_CAPABILITY_VERSION_3, 0};
    unsigned low = mask, high = mask >> 32;
    struct __user_cap_data_struct sets[] = {{low, low, low}, {high, high, high}};
    CHECK(syscall(SYS_capset, &header, sets) == 0);
    for (int bit = 0; bit < 64; bit++)
        CHECK(!(mask >> bit & 1) || prctl(PR_CAP_AMBIENT, PR_CAP_AMBIENT_RAISE, bit, 0, 0) == 0);
    CHECK(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0);
    if (strcmp(argv[2], "all") != 0)
        allow_only(argv[2]);
    CHECK(fexecve(program, argv + 3, environ) == 0);
}
