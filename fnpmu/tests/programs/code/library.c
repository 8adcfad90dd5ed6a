// Built as a library for user.c.
int library_leaf(int x) { return x * 5; }
