/* Each `pass` passes two guarded markers 100 times. As a program, it does so after a pause, then
   execs itself or loads its argument, and does so again after another. It fails if a word that maps
   the same byte of the file as the semaphore has been raised. */
#include <dlfcn.h>
#include <link.h>

#include "marker.h"
#include "rig.h"

SEMAPHORE(traced);

static int check_twins(struct dl_phdr_info *object, size_t size, void *unused)
{
    const Elf64_Phdr *headers = object->dlpi_phdr, *end = headers + object->dlpi_phnum;
    Elf64_Addr address = (Elf64_Addr)&traced - object->dlpi_addr;
    for (const Elf64_Phdr *own = headers; own < end; own++) {
        if (own->p_type != PT_LOAD || address - own->p_vaddr >= own->p_filesz)
            continue;
        /* lld has mapped this page of the file once before, for data that becomes read-only. */
        Elf64_Off offset = address - own->p_vaddr + own->p_offset;
        CHECK(offset / PAGE == (own[-1].p_offset + own[-1].p_filesz - 1) / PAGE);
        CHECK(*(short *)(object->dlpi_addr + own[-1].p_vaddr + offset - own[-1].p_offset) == 0);
    }
    return 0;
}

PROBED void pass(void)
{
    for (int round = 0; round < 100; round++) {
        GUARDED_MARKER(guarded, send, traced);
        GUARDED_MARKER(guarded, sent, traced);
    }
    dl_iterate_phdr(check_twins, 0);
}

int main(int argc, char **argv)
{
    pause_at("ready");
    pass();
    if (argc == 2 && argv[1][0] != '/')
        execl(argv[0], argv[0], (char *)0);
    for (int load = 0; argc == 2 && load < 2; load++) {
        void *library = dlopen(argv[1], RTLD_NOW);
        pause_at("ready");
        ((void (*)(void))dlsym(library, "pass"))();
        CHECK(dlclose(library) == 0);
    }
    pause_at("done");
    printf("semaphore %d\n", traced);
}
