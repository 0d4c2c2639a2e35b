// A child takes a controlling terminal in either way, and gets the signals that it sends.
#include "family.h"

#include <sys/ioctl.h>

static void wait_on_terminal(int master, int flags) {
    CHECK(setsid() > 0);
    int terminal = open(ptsname(master), O_RDWR | flags);
    CHECK(close(master) == 0 && (flags == 0 || ioctl(terminal, TIOCSCTTY, 0) == 0));
    CHECK(tcgetpgrp(terminal) == getpid() && write(open("/dev/tty", O_WRONLY), "x", 1) == 1);
    pause();
}

static void check(int flags, int signal_number) {
    signal(signal_number, SIG_DFL);
    int master = posix_openpt(O_RDWR | O_NOCTTY);
    CHECK(grantpt(master) == 0 && unlockpt(master) == 0);
    pid_t child = CHILD(wait_on_terminal(master, flags));
    char ready;
    CHECK(read(master, &ready, 1) == 1 && tcgetpgrp(master) == child);
    CHECK(signal_number == SIGINT ? write(master, "\3", 1) == 1 : close(master) == 0);
    CHECK(status_of(child) == signal_number);
}

int main(void) {
    check(0, SIGINT);
    check(O_NOCTTY, SIGHUP);
}
