/* Real-time signals queue, with their values, for a thread that waits for them. */
#include "../subject.h"

static sigset_t realtime;

static void receiver(void) {
    for (int i = 0; i < 3; i++) {
        siginfo_t info;
        CHECK(sigwaitinfo(&realtime, &info) == SIGRTMIN + 1 && info.si_value.sival_int == i);
    }
}

static void sender(void) {
    for (int i = 0; i < 3; i++) CHECK(sigqueue(getpid(), SIGRTMIN + 1, (union sigval){i}) == 0);
}

int main(void) {
    sigaddset(&realtime, SIGRTMIN + 1);
    pthread_sigmask(SIG_BLOCK, &realtime, NULL);
    race(receiver, sender);
}
