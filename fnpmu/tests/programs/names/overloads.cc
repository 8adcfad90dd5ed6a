// C++ names. With an argument N, main calls each function in its loop N times.
#include <cstdlib>
#include <string>

#define KEPT __attribute__((noipa))

volatile long sink;

namespace shop {

KEPT void add(int) { sink += 1; }
KEPT void add(char *) { sink += 2; }
KEPT void add(const char *) { sink += 3; }
KEPT void add(char *, int) { sink += 4; }
KEPT std::string title() { return "shop"; }

template <class T> KEPT T twice(T value) { return value + value; }

template <class T> struct Box {
    KEPT void get() { sink += 5; }
    KEPT void get() const { sink += 6; }
    KEPT void operator()(int) const { sink += 7; }
    KEPT void operator*() const { sink += 8; }
    KEPT void operator+() const { sink += 9; }
    KEPT void operator<(const Box &) const { sink += 10; }
    __attribute__((always_inline)) void peek() const { sink += 11; }
};

struct Till {
    KEPT virtual ~Till() { sink += 12; }
};

namespace {
KEPT void hidden() { sink += 13; }
__attribute__((always_inline)) inline void melted() { sink += 14; }
}

}

int main(int argc, char **argv)
{
    shop::Box<int> box;
    const shop::Box<int> &fixed = box;
    for (long n = argc > 1 ? atol(argv[1]) : 1; n > 0; n--) {
        shop::add(1);
        shop::add(argv[0]);
        shop::add("text");
        shop::add(argv[0], 1);
        sink += shop::title().size() + shop::twice(1) + shop::twice(1.0);
        box.get();
        fixed.get();
        box(1);
        *box;
        +box;
        box < box;
        box.peek();
        box.peek();
        shop::hidden();
        shop::melted();
        shop::Till *volatile till = new shop::Till;
        delete till;
    }
    return 0;
}
