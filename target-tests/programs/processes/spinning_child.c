// A child that loops with no system call can still be killed.
#include "family.h"

int main(int argc, char **argv) {
    while (argc > 1) {}
    pid_t forked = CHILD(for (;;) {}), executed = CHILD(execl(argv[0], argv[0], "spin", NULL));
    usleep(200000);
    CHECK(kill(forked, SIGKILL) == 0 && kill(executed, SIGTERM) == 0);
    CHECK(status_of(forked) == SIGKILL && status_of(executed) == SIGTERM);
}
