// SIGCHLD can come between a check and a pause.
#include "family.h"

static volatile sig_atomic_t ended;
static void note(int signal) { ended = 1; }

int main(int argc, char **argv) {
    sigset_t blocked, usual;
    sigemptyset(&blocked);
    if (is_fixed(argc, argv)) sigaddset(&blocked, SIGCHLD);
    sigprocmask(SIG_BLOCK, &blocked, &usual);
    signal(SIGCHLD, note);
    pid_t child = CHILD();
    while (!ended) sigsuspend(&usual);
    return status_of(child);
}
