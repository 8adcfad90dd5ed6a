/* A library that `keyed` loads late. */
void call_back(void (*function)(void))
{
    for (int call = 0; call < 7; call++)
        function();
}
