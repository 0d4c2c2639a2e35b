// A child that runs natively signals its parent and its group, however it names them.
// A signal to its own group reaches what it has started.
#include "family.h"

#include <sys/signalfd.h>

static sigset_t awaited;

// Weaver does not follow `signalfd`.
static void go_native(void) { CHECK(signalfd(-1, &awaited, 0) >= 0); }

static void expect_signal_from(pid_t child) {
    siginfo_t info;
    CHECK(sigwaitinfo(&awaited, &info) == SIGUSR1 && info.si_pid == child);
    CHECK(status_of(child) == 0);
}

static void signal_each_way(void) {
    pid_t parent = getpid();
    expect_signal_from(CHILD(go_native(); CHECK(kill(getppid(), SIGUSR1) == 0)));
    expect_signal_from(CHILD(go_native(); CHECK(kill(parent, SIGUSR1) == 0)));
    expect_signal_from(CHILD(go_native(); sigqueue(getppid(), SIGUSR1, (union sigval){0})));
    expect_signal_from(CHILD(go_native(); kill(0, SIGUSR1); sigwaitinfo(&awaited, NULL)));
}

// The pipe ends only once the leader's own child has died too.
static void kill_native_group(void) {
    int ends[2];
    char ready;
    CHECK(pipe(ends) == 0);
    pid_t leader = CHILD(setsid(); go_native(); CHILD(write(ends[1], "x", 1); pause()); pause());
    CHECK(close(ends[1]) == 0 && read(ends[0], &ready, 1) == 1 && kill(-leader, SIGKILL) == 0);
    CHECK(status_of(leader) == SIGKILL && read(ends[0], &ready, 1) == 0);
}

int main(void) {
    setpgid(0, 0);
    sigaddset(&awaited, SIGUSR1);
    sigprocmask(SIG_BLOCK, &awaited, NULL);
    signal_each_way();
    kill_native_group();
    CHECK(status_of(CHILD(signal_each_way())) == 0);
    CHECK(status_of(CHILD(CHILD(go_native(); kill(getppid(), SIGKILL)); for (;;) pause())) == SIGKILL);
    CHECK(status_of(CHILD(setpgid(0, 0); go_native(); kill(0, SIGKILL))) == SIGKILL);
}
