// Takes the paths that the compiler has split off the functions of shapes.c, N times each.
#define main shapes_main
#include "shapes.c"
#undef main

void (*volatile whole_split)(long) = split;

int main(int argc, char **argv)
{
    for (long n = atol(argv[1]); n > 0; n--) {
        whole_split(-1);
        chilly(-7);
    }
}
