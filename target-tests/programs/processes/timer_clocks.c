// `timer_create` on the clocks that the virtual one does not stand for.
#include "family.h"

int main(int argc, char **argv) {
    timer_t timer;
    CHECK(timer_create(99, NULL, &timer) == -1 && errno == EINVAL);
    CHECK(timer_create(CLOCK_MONOTONIC_RAW, NULL, &timer) == -1 && errno == EOPNOTSUPP);
    if (argc > 1) return timer_create(CLOCK_PROCESS_CPUTIME_ID, NULL, &timer);
    CHECK(status_of(CHILD(CHECK(timer_create(CLOCK_PROCESS_CPUTIME_ID, NULL, &timer) == 0))) == 0);
}
