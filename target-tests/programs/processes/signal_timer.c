// A timer's signal carries its value and counts what was missed, and a child does not inherit it.
#include "family.h"

int main(void) {
    timer_t timer;
    sigset_t set;
    siginfo_t info;
    struct itimerspec setting = {{0, 1000000}, {0, 1000000}};
    struct sigevent event = {.sigev_value.sival_int = 7, .sigev_signo = SIGRTMIN};
    sigemptyset(&set), sigaddset(&set, SIGRTMIN), sigprocmask(SIG_BLOCK, &set, 0);
    CHECK(timer_create(CLOCK_MONOTONIC, &event, &timer) == 0);
    CHECK(timer_settime(timer, 0, &setting, 0) == 0);
    CHECK(status_of(CHILD(usleep(10000); CHECK(timer_gettime(timer, &setting) == -1))) == 0);
    CHECK(sigwaitinfo(&set, &info) == SIGRTMIN && info.si_code == SI_TIMER);
    CHECK(info.si_value.sival_int == 7 && info.si_overrun >= 8);
    CHECK(timer_delete(timer) == 0 && timer_delete(timer) == -1);
}
