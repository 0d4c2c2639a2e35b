// std::atomic, with and without the orderings that it needs. Run with `buggy` or `fixed`, and a case.
#include <atomic>
#include <cassert>
#include <memory>
#include <string>
#include <thread>

struct Settings { int port; };
static std::atomic<Settings *> current;
static std::atomic<int> value, stage;
static int payload;

template <class First, class Second> static void both(First first, Second second) {
    std::thread one(first), two(second);
    one.join();
    two.join();
}

int main(int, char **arguments) {
    bool buggy = std::string(arguments[1]) == "buggy";
    std::string name = arguments[2];
    auto release = buggy ? std::memory_order_relaxed : std::memory_order_release;
    if (name == "publish") {
        both([=] { current.store(new Settings{80}, release); }, [] {
            if (Settings *settings = current.load(std::memory_order_acquire)) assert(settings->port == 80);
        });
    } else if (name == "message") {
        both([=] {
            value.store(7, std::memory_order_relaxed);
            stage.fetch_add(1, release);
        }, [] { assert(stage == 0 || value.load(std::memory_order_relaxed) == 7); });
    } else if (name == "fences") {
        both([] {
            payload = 1;
            std::atomic_thread_fence(std::memory_order_release);
            stage.store(1, std::memory_order_relaxed);
        }, [=] {
            int expected = 1;
            if (!stage.compare_exchange_strong(expected, 2, std::memory_order_relaxed)) return;
            if (!buggy) std::atomic_thread_fence(std::memory_order_acquire);
            assert(payload == 1);
        });
    } else {
        // Neither the count of a shared pointer nor the guard of a static is a race.
        auto shared = std::make_shared<std::string>("shared");
        auto use = [shared] {
            static std::string once = *shared;
            assert(once == *shared);
        };
        shared.reset();
        both(use, use);
    }
}
