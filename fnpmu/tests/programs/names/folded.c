/* Two functions with the same code, which compilers and linkers can give one address. */
volatile int count;

LINKAGE __attribute__((noinline)) void on_read(void) { count++; }
LINKAGE __attribute__((noinline)) void on_write(void) { count++; }

int main(void)
{
    for (int call = 0; call < 100; call++)
        on_read();
    for (int call = 0; call < 7; call++)
        on_write();
}
