/* contain CGROUP_PROCS IMAGE FOLDER same|other COMMAND...
   Runs a command in new mount and PID namespaces, on an overlay of IMAGE. The upper layer is in
   FOLDER, on the same file system as the image or on another. Prints the command's outer PID. */
#include <sched.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include "rig.h"

int main(int argc, char **argv)
{
    int gate[2], status;
    CHECK(pipe(gate) == 0 && unshare(CLONE_NEWPID) == 0);
    pid_t child = fork();
    if (child) {
        FILE *group = fopen(argv[1], "w");
        CHECK(group && fprintf(group, "%d", child) > 0 && fclose(group) == 0);
        printf("pid %d\n", child);
        fflush(stdout);
        close(gate[1]);
        return wait(&status) != child || status != 0;
    }
    close(gate[1]);
    CHECK(read(gate[0], gate, 1) == 0);
    CHECK(unshare(CLONE_NEWNS) == 0 && mount(0, "/", 0, MS_REC | MS_PRIVATE, 0) == 0);
    CHECK(mkdir(argv[3], 0755) == 0);
    CHECK(!strcmp(argv[4], "same") || mount("tmpfs", argv[3], "tmpfs", 0, 0) == 0);
    CHECK(!chdir(argv[3]) && !mkdir("upper", 0755) && !mkdir("work", 0755) && !mkdir("root", 0755));
    char options[4096];
    snprintf(options, sizeof options, "lowerdir=%s,upperdir=upper,workdir=work", argv[2]);
    CHECK(mount("overlay", "root", "overlay", 0, options) == 0);
    CHECK(!chdir("root") && !syscall(SYS_pivot_root, ".", ".") && !umount2(".", MNT_DETACH));
    CHECK(chdir("/") == 0);
    execv(argv[5], argv + 5);
    CHECK(0);
}
