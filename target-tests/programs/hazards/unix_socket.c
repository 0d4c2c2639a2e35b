/* MSG_WAITALL waits for every byte, and a receive timeout is virtual. */
#include "../subject.h"

#include <sys/socket.h>

static int ends[2];

static void sender(void) { CHECK(send(ends[0], "ab", 2, 0) == 2 && send(ends[0], "cd", 2, 0) == 2); }

static void receiver(void) {
    char text[4];
    CHECK(recv(ends[1], text, 4, MSG_WAITALL) == 4 && !memcmp(text, "abcd", 4));
    struct timeval hour = {3600, 0};
    CHECK(setsockopt(ends[1], SOL_SOCKET, SO_RCVTIMEO, &hour, sizeof hour) == 0);
    CHECK(recv(ends[1], text, 1, 0) == -1 && errno == EAGAIN);
}

int main(void) {
    CHECK(socketpair(AF_UNIX, SOCK_STREAM, 0, ends) == 0);
    race(receiver, sender);
}
