/* A stress test ends when the clock says so, and work is not late for a watchdog. */
#include "../subject.h"
#include <sys/resource.h>
#include <sys/times.h>

static atomic_long rounds;
static atomic_int stop;

static void stress(void) {
    while (!stop) rounds++;
}

static void watch(void) {
    sleep(4);
    CHECK(stop);
}

int main(void) {
    pthread_t worker = start(stress);
    usleep(20000);
    stop = 1;
    join(worker);
    CHECK(rounds < 3000000);
    stop = 0;
    pthread_t watchdog = start(watch);
    double began = now(CLOCK_MONOTONIC), busy = now(CLOCK_PROCESS_CPUTIME_ID);
    for (int round = 0; round < 300000; round++) rounds++;
    CHECK(now(CLOCK_MONOTONIC) - began < 0.06);
    stop = 1;
    join(watchdog);
    CHECK(now(CLOCK_PROCESS_CPUTIME_ID) - busy < 1);
    struct rusage usage;
    CHECK(!getrusage(RUSAGE_SELF, &usage) && usage.ru_utime.tv_sec == 0 && usage.ru_utime.tv_usec >= 20000);
    clock_t ticks = times(NULL);
    sleep(2);
    CHECK((times(NULL) - ticks) / 100 == 2);
}
