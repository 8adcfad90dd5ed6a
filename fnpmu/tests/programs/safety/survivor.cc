// Checks its own results until its input ends. For each line of input it says whether its code is
// as it was at the start.
#include <atomic>
#include <string>
#include <thread>

#include "rig.h"

extern char __executable_start[], etext[];

// Nearly all the time goes here, so a return is nearly always pending.
extern "C" PROBED long sum_to(long count)
{
    long sum = 0;
    for (volatile long i = 1; i <= count; i = i + 1)
        sum += i;
    return sum;
}

extern "C" PROBED long thrower(long count)
{
    long sum = sum_to(count);
    if (count % 2)
        throw sum;
    return sum;
}

extern "C" PROBED long catcher(long count)
{
    try {
        return thrower(count) + 1;
    } catch (long sum) {
        return sum + 1;
    }
}

int main()
{
    auto code = [] { return std::string(__executable_start, etext); };
    const std::string original = code();
    std::atomic<long> rounds{0};
    std::atomic<bool> done{false};
    std::thread worker([&] {
        for (; !done; rounds++) {
            long count = 20000 + rounds % 100;
            CHECK(catcher(count) == count * (count + 1) / 2 + 1);
            usleep(50);
        }
    });
    pause_at("ready");
    do {
        for (long seen = rounds; rounds < seen + 3;)
            usleep(100);
        printf("code %s\n", code() == original ? "intact" : "probed");
        fflush(stdout);
    } while (getchar() != EOF);
    done = true;
    worker.join();
}
