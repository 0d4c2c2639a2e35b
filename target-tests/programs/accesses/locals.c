/* Locals and thread-locals that their thread goes on using after it has lent them. */
#include "pair.h"

static pthread_t borrower;
static volatile int *lent;
static atomic_int offered, returned;

static void await(atomic_int *flag) {
    while (!*flag) sched_yield();
}

static void borrow(void) {
    await(&offered);
    GUARDED(++*lent);
    returned = 1;
}

__attribute__((noinline)) static void lend(volatile int *address) {
    lent = address;
    offered = 1;
}

__attribute__((noinline)) static void lend_to_new_thread(volatile int *address) {
    borrower = start(borrow);
    lend(address);
}

__attribute__((noinline)) static void local(void) {
    volatile int count = 0;
    lend_to_new_thread(&count);
    GUARDED(count++);
    await(&returned);
    CHECK(count == 2);
}

/* The function that lends has nothing to do with starting threads, and uses the last element. */
__attribute__((noinline)) static void element(void) {
    volatile int counts[9] = {0};
    lend(&counts[8]);
    GUARDED(counts[8]++);
    await(&returned);
    CHECK(counts[8] == 2);
}

static __thread volatile int own;

static void thread_local(void) {
    lend(&own);
    GUARDED(own++);
    await(&returned);
    CHECK(own == 2);
}

int main(int argc, char **argv) {
    if (CASE("local")) local(), join(borrower);
    if (CASE("element")) race(element, borrow);
    if (CASE("thread_local")) race(thread_local, borrow);
}
