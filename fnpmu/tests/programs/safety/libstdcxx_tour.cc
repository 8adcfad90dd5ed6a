// Visits much of the C++ library, and checks every result.
#include <filesystem>
#include <future>
#include <iomanip>
#include <list>
#include <map>
#include <sstream>
#include <unordered_map>

#include "rig.h"

static void containers()
{
    std::map<std::string, int> ordered;
    std::unordered_map<std::string, int> hashed;
    std::list<int> list;
    for (int i = 0; i < 100; i++) {
        std::string key = std::string(i % 40, 'k').append(std::to_string(i)).insert(0, "<");
        ordered[key] = hashed[key] = i;
        list.push_front(i);
    }
    for (auto at = ordered.begin(); at != ordered.end(); at = ordered.erase(at))
        CHECK(hashed.at(at->first) == at->second && at->first.rfind('<') == 0);
    list.sort();
    list.reverse();
    CHECK(ordered.empty() && list.front() == 99);
}

static void streams()
{
    std::stringstream stream;
    stream << std::setw(6) << std::hex << 255 << ' ' << std::fixed << 2.5 << " word";
    CHECK(stream.str() == "    ff 2.500000 word");
    int number;
    double real;
    std::string word;
    CHECK(stream >> number >> real >> word && number == 255 && real == 2.5 && word == "word");
    CHECK(std::filesystem::path("/a/./b/../c").lexically_normal() == "/a/c");
}

template <class Error, class Action> static void check_throws(Action action)
{
    try {
        action();
    } catch (const Error &) {
        return;
    }
    CHECK(!"it throws");
}

struct Base {
    virtual ~Base() {}
};
struct Derived : Base {};

PROBED static Derived &downcast(Base &base) { return dynamic_cast<Derived &>(base); }

// All but the last are thrown from inside the library.
static void exceptions(bool with_threads)
{
    Base base;
    check_throws<std::bad_cast>([&] { downcast(base); });
    check_throws<std::out_of_range>([] { std::string("abc").erase(9); });
    check_throws<std::runtime_error>([] { std::locale("no such locale"); });
    check_throws<std::system_error>([] { (void)std::filesystem::file_size("/dev/null/none"); });
    check_throws<std::ios::failure>([] {
        std::istringstream stream("word");
        int number;
        stream.exceptions(std::ios::failbit);
        stream >> number;
    });
    if (with_threads)
        check_throws<int>([] { std::async(std::launch::async, [] { throw 1; }).get(); });
}

// Takes the page fault of the kernel's first single step.
extern "C" __attribute__((optimize(2))) PROBED void first_step() {}

// With an argument, it leaves out what differs from run to run.
int main(int count, char **)
{
    pause_at("ready");
    first_step();
    containers();
    streams();
    for (int i = 0; i < 5; i++)
        exceptions(count == 1);
    puts("all is well");
}
