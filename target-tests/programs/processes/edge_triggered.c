// A reader that takes a short read to mean that the socket is drained.
#include "family.h"

#include <sys/epoll.h>

int main(int argc, char **argv) {
    int ends[2], epoll = epoll_create1(0), got = 0;
    char frame[100] = "";
    struct epoll_event event = {EPOLLIN | EPOLLET};
    CHECK(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends) == 0);
    CHECK(epoll_ctl(epoll, EPOLL_CTL_ADD, ends[0], &event) == 0);
    pid_t child = CHILD(CHECK(write(ends[1], frame, sizeof frame) == sizeof frame));
    do {
        CHECK(epoll_wait(epoll, &event, 1, -1) == 1);
        struct iovec rest = {frame + got, sizeof frame - got};
        got += recvmsg(ends[0], &(struct msghdr){.msg_iov = &rest, .msg_iovlen = 1}, 0);
    } while (got < sizeof frame && is_fixed(argc, argv));
    CHECK(got == sizeof frame && status_of(child) == 0);
}
