// Signals its parent, and so is only to be run under Weaver.
#include "family.h"

int main(void) {
    // Signal 0 only asks whether there is anyone to signal.
    CHECK(kill(-1, 0) == -1 && errno == ESRCH);
    pid_t parent = getppid();
    CHECK(kill(parent, SIGUSR1) == 0 && sigqueue(parent, SIGUSR1, (union sigval){0}) == 0);
    CHECK(syscall(SYS_tgkill, parent, parent, SIGUSR1) == 0);
    int pidfd = syscall(SYS_pidfd_open, parent, 0);
    CHECK(pidfd < 0 || syscall(SYS_pidfd_send_signal, pidfd, SIGUSR1, NULL, 0) == 0);
    CHECK(status_of(CHILD(CHECK(kill(parent, SIGUSR1) == 0))) == 0);
}
