/* A timer descriptor runs on the virtual clock. */
#include "../subject.h"

#include <sys/timerfd.h>

static void waiter(void) {
    int timer = timerfd_create(CLOCK_MONOTONIC, 0);
    struct itimerspec hourly = {{3600, 0}, {3600, 0}};
    double began = now(CLOCK_MONOTONIC);
    CHECK(timerfd_settime(timer, 0, &hourly, NULL) == 0);
    uint64_t expiries;
    CHECK(read(timer, &expiries, 8) == 8 && expiries == 1);
    CHECK(poll(&(struct pollfd){timer, POLLIN, 0}, 1, -1) == 1);
    CHECK(now(CLOCK_MONOTONIC) - began >= 7199.99);
}

int main(void) { race(waiter, nothing); }
