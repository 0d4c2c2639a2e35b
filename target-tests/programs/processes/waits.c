// Every way to learn that a child has ended, stopped or continued.
#include "family.h"

int main(void) {
    int gate[2], status;
    char byte;
    siginfo_t info;
    CHECK(pipe(gate) == 0);
    pid_t child = CHILD(raise(SIGSTOP); CHECK(read(gate[0], &byte, 1) == 1); _exit(7));
    CHECK(waitpid(child, &status, WUNTRACED) == child && WSTOPSIG(status) == SIGSTOP);
    CHECK(kill(child, SIGCONT) == 0 && waitpid(child, &status, WCONTINUED) == child);
    CHECK(WIFCONTINUED(status) && waitpid(child, &status, WNOHANG) == 0);
    struct pollfd ended = {syscall(SYS_pidfd_open, child, 0), POLLIN};
    CHECK(poll(&ended, 1, 0) == 0 && write(gate[1], "x", 1) == 1 && poll(&ended, 1, -1) == 1);
    CHECK(waitid(P_PID, child, &info, WEXITED | WNOWAIT) == 0 && info.si_pid == child);
    CHECK(info.si_code == CLD_EXITED && info.si_status == 7 && WEXITSTATUS(status_of(child)) == 7);

    CHECK(WTERMSIG(status_of(CHILD(raise(SIGUSR1)))) == SIGUSR1);
    child = CHILD(usleep(1000));
    while (waitpid(child, &status, WNOHANG) == 0) {}

    signal(SIGCHLD, SIG_IGN);
    CHILD();
    CHECK(wait(0) == -1 && errno == ECHILD);
}
