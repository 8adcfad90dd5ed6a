// 100 runs of a coroutine. Each is resumed twice, and faults 4 times.
#include <coroutine>

#include "rig.h"

struct Task {
    struct promise_type {
        Task get_return_object() { return {std::coroutine_handle<promise_type>::from_promise(*this)}; }
        std::suspend_never initial_suspend() { return {}; }
        std::suspend_never final_suspend() noexcept { return {}; }
        void return_void() {}
        void unhandled_exception() {}
    };
    std::coroutine_handle<> handle;
};

__attribute__((noinline)) Task handle(char *pages)
{
    touch_pages(pages, 1);
    co_await std::suspend_always{};
    touch_pages(pages + PAGE, 2);
    co_await std::suspend_always{};
    touch_pages(pages + 3 * PAGE, 1);
}

int main()
{
    avoid_preemption();
    char *pages = map_pages(4);
    // The heap's first use faults too.
    void *volatile block = malloc(1000);
    free(block);
    for (int run = 0; run < 100; run++) {
        release_pages(pages, 4);
        Task task = handle(pages);
        task.handle.resume();
        task.handle.resume();
    }
}
