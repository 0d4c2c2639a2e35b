// Process ids, groups and sessions agree with each other.
#include "family.h"

int main(void) {
    pid_t parent = getpid(), *seen = shared_page();
    pid_t child = CHILD(
        *seen = getpid();
        CHECK(getppid() == parent && gettid() == getpid() && getpgrp() == getpgid(parent));
        char path[64];
        sprintf(path, "/proc/%d/status", getpid());
        CHECK(access(path, R_OK) == 0);
        CHECK(setsid() == getpid() && getsid(0) == getpid() && setsid() == -1));
    CHECK(status_of(child) == 0 && *seen == child);
    CHECK(kill(child, 0) == -1 && errno == ESRCH && wait(0) == -1 && errno == ECHILD);

    pid_t leader = CHILD(pause()), member = CHILD(pause());
    CHECK(setpgid(leader, 0) == 0 && setpgid(member, leader) == 0 && kill(-leader, SIGTERM) == 0);
    int status;
    for (int left = 2; left; left--) CHECK(waitpid(-leader, &status, 0) > 0 && status == SIGTERM);
}
