// The pairs again with std::thread, in one file because C++ is slow to compile.
#include <atomic>
#include <condition_variable>
#include <cstring>
#include <mutex>
#include <thread>

static bool fixed;
static std::mutex mutex;

template <class First, class Second> static void race(First first, Second second) {
    std::thread a(first), b(second);
    a.join();
    b.join();
}

static std::unique_lock<std::mutex> lock_if_fixed() {
    return fixed ? std::unique_lock<std::mutex>(mutex) : std::unique_lock<std::mutex>();
}

static int counter() {
    static int count;
    auto add = [] {
        // Exceptions must unwind through controlled code.
        try {
            throw 1;
        } catch (int) {
            auto held = lock_if_fixed();
            count++;
        }
    };
    race(add, add);
    return count != 2;
}

static int lost_wake_up() {
    static std::condition_variable changed;
    static std::atomic<bool> ready;
    auto waiter = [] {
        if (ready) return;
        std::unique_lock<std::mutex> held(mutex);
        if (!(fixed && ready)) changed.wait(held);
    };
    auto waker = [] {
        std::lock_guard<std::mutex> held(mutex);
        ready = true;
        changed.notify_one();
    };
    race(waiter, waker);
    return 0;
}

static int use_after_free() {
    static std::atomic<int *> shared{new int(7)};
    static std::atomic<int> seen;
    auto reader = [] {
        auto held = lock_if_fixed();
        if (int *block = shared) seen = *block;
    };
    auto owner = [] {
        auto held = lock_if_fixed();
        delete shared.exchange(nullptr);
    };
    race(reader, owner);
    return seen < 0;
}

int main(int, char **argv) {
    fixed = !strcmp(argv[1], "fixed");
    if (!strcmp(argv[2], "counter")) return counter();
    return strcmp(argv[2], "lost_wake_up") ? use_after_free() : lost_wake_up();
}
