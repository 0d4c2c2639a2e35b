/* A signal for the process goes to the main thread, unless that blocks it. */
#include "../subject.h"

static _Thread_local volatile sig_atomic_t taken;
static void take(int number) { taken = 1; }

/* Main blocks every signal while it starts a thread, so wait until that is over. */
static void send(void) {
    sleep(1);
    CHECK(!kill(getpid(), SIGUSR1) && !taken);
}

static void send_and_take(void) {
    sigset_t none = {0};
    pthread_sigmask(SIG_SETMASK, &none, NULL);
    CHECK(!kill(getpid(), SIGUSR1) && taken);
}

int main(void) {
    signal(SIGUSR1, take);
    join(start(send));
    CHECK(taken);
    sigset_t one = {0};
    sigaddset(&one, SIGUSR1);
    pthread_sigmask(SIG_BLOCK, &one, NULL);
    join(start(send_and_take));
}
