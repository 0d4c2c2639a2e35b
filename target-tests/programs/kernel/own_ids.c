/* Every way to name this process agrees with getpid. */
#include "../subject.h"
#include <sys/resource.h>

static void ask(void) {
    struct timespec time;
    clockid_t clock;
    CHECK(!pthread_getcpuclockid(pthread_self(), &clock) && !clock_getres(clock, &time));
    CHECK(!kill(gettid(), 0) && getpgid(gettid()) == getpgrp() && !sched_rr_get_interval(gettid(), &time));
}

int main(void) {
    pid_t before = getpid();
    race(ask, nothing);
    CHECK(getpid() == before && gettid() == before && getpgid(before) == getpgrp());
    char path[40], name[16] = "";
    CHECK(!pthread_setname_np(pthread_self(), "renamed"));
    snprintf(path, sizeof path, "/proc/%d/comm", before);
    CHECK(read(open(path, O_RDONLY), name, 15) > 0 && !strcmp(name, "renamed\n"));
    struct rlimit limit = {300, 300};
    CHECK(!prlimit(before, RLIMIT_NOFILE, &limit, NULL) && sysconf(_SC_OPEN_MAX) == 300);
    pid_t child = fork();
    if (!child) _exit(getppid() != before);
    CHECK(exit_status(child) == 0);
}
