/* Hands `work` to a plugin from handlers.cc: `plugin_host PLUGIN early|late`. A late plugin is
   loaded after the probes are placed, and used at once. */
#include <dlfcn.h>
#include <string.h>

#include "rig.h"

/* Sets the state to 1, and waits until it is `awaited`. */
PROBED long work(volatile long *state, long awaited)
{
    for (*state = 1; *state != awaited;) {}
    return awaited;
}

int main(int count, char **arguments)
{
    if (!strcmp(arguments[2], "early"))
        CHECK(dlopen(arguments[1], RTLD_NOW));
    pause_at("ready");
    void *plugin = dlopen(arguments[1], RTLD_NOW);
    CHECK(plugin);
    long (*run)(typeof(work) *) = dlsym(plugin, "run");
    printf("sum %ld\n", run(work));
    return 0;
}
