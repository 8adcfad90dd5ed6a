// Built as a library for user.c.
int (*volatile library_hook)(int);

int library_leaf(int x) { return x * 5; }
int library_callback(int x) { return library_hook(x) + 1; }

#ifdef INTERPOSE
int memcmp(const void *a, const void *b, unsigned long n) { return library_hook(n) + 1; }
#endif
