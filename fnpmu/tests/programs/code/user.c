// Calls library.c. USES names a function that the program also refers to.
#include <string.h>

int library_leaf(int), library_callback(int);
int (*pointer)(int) = library_leaf;
volatile int sink;

int leaf(int x) { return x + sink; }
int calls_library_leaf(int x) { return library_leaf(x) + 1; }
int calls_library_callback(int x) { return library_callback(x) + 1; }
int tail_to_library(int x) { sink = x; return library_callback(x); }
int calls_pointer(int x) { return pointer(x) + 1; }
int compares(const char *a, const char *b, size_t n) { return memcmp(a, b, n) + 1; }

#ifdef USES
void USES();
void uses(void) { USES(); sink = 1; }
#endif
#ifdef ALSO_USES
void ALSO_USES();
void also_uses(void) { ALSO_USES(); sink = 1; }
#endif

int main(void) { return 0; }
