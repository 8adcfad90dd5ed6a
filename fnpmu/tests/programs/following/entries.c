/* Prints how many entries the BPF hash maps of a process hold. */
#include <linux/bpf.h>
#include <string.h>
#include <sys/syscall.h>

#include "rig.h"

int main(int argc, char **argv)
{
    int process = syscall(SYS_pidfd_open, atoi(argv[1]), 0), maps = 0;
    long entries = 0;
    for (int number = 0; number < 256; number++) {
        char path[64], target[64] = "", key[64];
        sprintf(path, "/proc/%s/fd/%d", argv[1], number);
        if (readlink(path, target, 63) < 0 || strcmp(target, "anon_inode:bpf-map"))
            continue;
        int map = syscall(SYS_pidfd_getfd, process, number, 0);
        struct bpf_map_info info = {0};
        union bpf_attr ask;
        memset(&ask, 0, sizeof ask);
        ask.info.bpf_fd = map, ask.info.info_len = sizeof info, ask.info.info = (long)&info;
        CHECK(syscall(SYS_bpf, BPF_OBJ_GET_INFO_BY_FD, &ask, sizeof ask) == 0);
        if (info.type != BPF_MAP_TYPE_HASH)
            continue;
        CHECK(info.key_size <= sizeof key);
        maps++;
        memset(&ask, 0, sizeof ask);
        ask.map_fd = map, ask.next_key = (long)key;
        for (; syscall(SYS_bpf, BPF_MAP_GET_NEXT_KEY, &ask, sizeof ask) == 0; ask.key = (long)key)
            entries++;
    }
    CHECK(maps > 0);
    printf("%ld\n", entries);
}
