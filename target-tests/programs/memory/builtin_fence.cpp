// A builtin fence leaves no trace, and still orders the relaxed operations around it.
#include <atomic>
#include <cassert>
#include <thread>

static std::atomic<int> ready;
static int payload;

int main() {
    std::thread reader([] {
        if (!ready.load(std::memory_order_relaxed)) return;
        __atomic_thread_fence(__ATOMIC_ACQUIRE);
        assert(payload == 1);
    });
    payload = 1;
    __atomic_thread_fence(__ATOMIC_RELEASE);
    ready.store(1, std::memory_order_relaxed);
    reader.join();
}
