/* Takes the steps that its arguments name, in order. Link with work.c, or its library. */
#include <dlfcn.h>
#include <fcntl.h>
#include <pthread.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include "rig.h"

__attribute__((weak)) void work(void);
static void (*volatile job)(void) = work;

static void *call(void *times)
{
    for (long n = (long)times; n > 0; n--)
        job();
    return 0;
}

static void reap(void)
{
    int status;
    while (wait(&status) > 0)
        CHECK(status == 0);
}

PROBED void become(char **words)
{
    execv(words[0], words);
    NO_TAIL_CALL();
}

static void *library;
static pthread_t main_thread;
static void live(char **words);

static void *outlive(void *words)
{
    CHECK(pthread_join(main_thread, 0) == 0);
    live(words);
    exit(0);
}

static void live(char **words)
{
    while (*words) {
        const char *step = *words++;
#define IS(name) (!strcmp(step, name))
#define NUMBER() atol(*words++)
        if IS("call") {
            call((void *)NUMBER());
        } else if IS("pause") {
            char line[40];
            sprintf(line, "ready %d", getpid());
            pause_at(line);
        } else if IS("open") {
            library = dlopen(*words++, RTLD_NOW);
            CHECK(library && (job = dlsym(library, "work")));
        } else if IS("close") {
            CHECK(dlclose(library) == 0);
        } else if IS("map") {
            int file = open(*words++, O_RDONLY);
            CHECK(mmap(0, PAGE, PROT_READ | PROT_EXEC, MAP_PRIVATE, file, 0) != MAP_FAILED);
        } else if IS("rename") {
            prctl(PR_SET_NAME, *words++);
        } else if IS("exec") {
            become(words);
            CHECK(0);
        } else if IS("takeover") { /* Another thread execs. */
            pthread_t thread;
            CHECK(!pthread_create(&thread, 0, (void *(*)(void *))become, words));
            pause();
        } else if IS("child") { /* A child takes the remaining steps. */
            if (fork())
                return reap();
        } else if IS("daemon") { /* A distant descendant takes the remaining steps, and its ancestors end at once. */
            for (int depth = 0; depth < 20; depth++)
                if (fork())
                    _exit(0);
        } else if IS("children") { /* That many are started one after another, and each makes one call. */
            for (long n = NUMBER(); n > 0; n--) {
                if (!fork()) {
                    job();
                    _exit(0);
                }
                reap();
            }
        } else if IS("spawn") { /* That many children are started one after another, and each runs a program. */
            for (long n = NUMBER(); n > 0; n--) {
                if (!fork())
                    become((char *[]){*words, "call", "1", 0});
                reap();
            }
            words++;
        } else if IS("threads") {
            for (long n = NUMBER(); n > 0; n--) {
                pthread_t thread;
                CHECK(!pthread_create(&thread, 0, call, (void *)1) && !pthread_join(thread, 0));
            }
        } else if IS("pool") { /* That many wait together for a pause to end, and each makes one call. */
            int gate[2];
            CHECK(pipe(gate) == 0);
            for (long n = NUMBER(); n > 0; n--)
                if (!fork()) {
                    close(gate[1]);
                    CHECK(read(gate[0], gate, 1) == 0);
                    job();
                    _exit(0);
                }
            pause_at("ready");
            close(gate[1]);
            reap();
        } else if IS("leave") { /* The main thread ends, and another takes the remaining steps. */
            pthread_t thread;
            main_thread = pthread_self();
            CHECK(!pthread_create(&thread, 0, outlive, words));
            pthread_exit(0);
        } else {
            CHECK(!"a known step");
        }
    }
}

int main(int argc, char **argv)
{
    live(argv + 1);
}
