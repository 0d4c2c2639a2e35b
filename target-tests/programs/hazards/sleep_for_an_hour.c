/* Sleeps take no real time, and every clock agrees that they happened. */
#include "../subject.h"

#include <sys/time.h>

static void sleeper(void) {
    double monotonic = now(CLOCK_MONOTONIC), real = now(CLOCK_REALTIME);
    time_t began = time(NULL);
    CHECK(sleep(3600) == 0);
    struct timeval day;
    CHECK(gettimeofday(&day, NULL) == 0);
    CHECK(now(CLOCK_MONOTONIC) - monotonic >= 3599.99 && now(CLOCK_REALTIME) - real >= 3599.99);
    CHECK(time(NULL) - began >= 3599 && day.tv_sec - began >= 3599);
}

int main(void) { race(sleeper, sleeper); }
