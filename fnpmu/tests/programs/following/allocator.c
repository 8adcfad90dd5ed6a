/* A malloc that stands in for libc's, as jemalloc's does. */
#include <stddef.h>

void *__libc_memalign(size_t alignment, size_t size);

void *malloc(size_t size) { return __libc_memalign(16, size); }
