/* One thread yields only while it holds the lock that the other spins for. That is no livelock. */
#include "../subject.h"

static atomic_flag lock = ATOMIC_FLAG_INIT;
static int done;

static void finish(void) {
    while (atomic_flag_test_and_set(&lock)) {}
    done = 1;
    atomic_flag_clear(&lock);
}

static void await(void) {
    for (int seen = 0; !seen;) {
        while (atomic_flag_test_and_set(&lock)) {}
        seen = done;
        sched_yield();
        atomic_flag_clear(&lock);
    }
}

int main(void) { race(await, finish); }
