// What fork, vfork, posix_spawn and exec pass on, and what they do not.
#include "family.h"

static void ignore(int signal) {}

int main(int argc, char **argv, char **environment) {
    sigset_t mask;
    if (argc > 1) {
        sigprocmask(0, 0, &mask);
        CHECK(sigismember(&mask, SIGHUP) && signal(SIGUSR1, SIG_DFL) == SIG_DFL);
        CHECK(signal(SIGUSR2, SIG_DFL) == SIG_IGN && time(0) >= atol(argv[1]));
        CHECK(fcntl(20, F_GETFD) == 0 && fcntl(21, F_GETFD) == -1);
        return 3;
    }
    sigemptyset(&mask), sigaddset(&mask, SIGHUP), sigprocmask(SIG_BLOCK, &mask, 0);
    signal(SIGUSR1, ignore), signal(SIGUSR2, SIG_IGN);
    dup2(0, 20), dup3(0, 21, O_CLOEXEC);
    char now[32], *arguments[] = {argv[0], now, 0};
    sprintf(now, "%ld", time(0));
    alarm(1000);
    CHECK(status_of(CHILD(CHECK(alarm(0) == 0); execv("/proc/self/exe", arguments))) == 3 << 8);
    pid_t child;
    CHECK(posix_spawn(&child, argv[0], 0, 0, arguments, environment) == 0);
    CHECK(status_of(child) == 3 << 8);
    CHECK(posix_spawn(&child, "/no/such/program", 0, 0, arguments, environment) == ENOENT);
    CHECK(posix_spawn(&child, "/", 0, 0, arguments, environment) == EACCES);
    static volatile int borrowed;
    if ((child = vfork()) == 0) borrowed = 1, _exit(0);
    CHECK(borrowed && status_of(child) == 0);
}
