/* Two million atomic operations and a long private loop are not a livelock. */
#include "../subject.h"

static atomic_long count;

static void worker(void) {
    for (int i = 0; i < 1000000; i++) count++;
    for (volatile int i = 0; i < 20000000; i++) {}
}

int main(void) {
    race(worker, worker);
    CHECK(count == 2000000);
}
