/* A thread that waits by reading the clock sees it move. */
#include "../subject.h"

static void waiter(void) {
    double until = now(CLOCK_MONOTONIC) + 0.02;
    while (now(CLOCK_MONOTONIC) < until) {}
}

int main(void) { race(waiter, nothing); }
