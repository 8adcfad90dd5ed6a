// Calls library.c. USES names a function that the program also refers to.
int library_leaf(int);
int (*pointer)(int) = library_leaf;
volatile int sink;

int leaf(int x) { return x + sink; }
int tail_to_library(int x) { sink = x; return library_leaf(x); }
int calls_pointer(int x) { return pointer(x) + 1; }

#ifdef USES
void USES();
void uses(void) { USES(); sink = 1; }
#endif

int main(void) { return 0; }
