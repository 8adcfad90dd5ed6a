// Templates whose symbols demanglers get wrong. The program is only listed, never run.
#include <functional>
#include <istream>
#include <string>

namespace shop {

volatile long sink;

template <class... Extras> struct Options {};
template <class T, unsigned Size, long Offset> struct Buffer {};

struct Order {
    template <class T> Order(const char *, T) { sink = 1; }
    template <class T> Order(double, T) { sink = 2; }
    template <class... Parts> Order(char, Parts &&...) { sink = 3; }
    template <class T> Order(T *) { [] { sink = 4; }(); }
    template <class T> operator T() const { return T(); }
};

template <class... Items> void pack(Items &&...) {}
template <class Box, class... Items> void fill(Box *, const Items &...) {}
void configure(Options<>, Buffer<Options<int>, 16, -1>) {}
void subscribe(std::function<int(const char *)>, void (*)(int)) {}
void parse(std::istream &, Options<std::iostream>) {}

}

int main()
{
    int number = 0;
    shop::Order by_name("tea", 1), by_price(1.5, 1), of_parts('x', number, 2.5), empty('x'), pointed(&number);
    shop::sink = by_name;
    shop::pack();
    shop::pack(number, 'c', "text", &number);
    shop::fill(&number);
    shop::fill(&number, 1L, std::string("tea"));
}
