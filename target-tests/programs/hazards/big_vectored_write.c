/* Vectored calls that fill a socket's buffer still move every byte, in order. */
#include "../subject.h"
#include <sys/socket.h>
#include <sys/uio.h>

enum { HALF = 300000 };
static int sockets[2];
static char sent[2][HALF], received[2][HALF];

static void send_twice(void) {
    struct iovec parts[] = {{sent[0], HALF}, {sent[1], HALF}};
    CHECK(writev(sockets[0], parts, 2) == 2 * HALF);
    CHECK(sendmsg(sockets[0], &(struct msghdr){.msg_iov = parts, .msg_iovlen = 2}, 0) == 2 * HALF);
}

static void receive_twice(void) {
    struct iovec parts[] = {{received[0], HALF}, {received[1], HALF}};
    for (int round = 0; round < 2; round++) {
        struct msghdr message = {.msg_iov = parts, .msg_iovlen = 2};
        CHECK(recvmsg(sockets[1], &message, MSG_WAITALL) == 2 * HALF);
        CHECK(!memcmp(sent, received, sizeof sent));
    }
}

int main(void) {
    for (int i = 0; i < HALF; i++) sent[0][i] = i % 251, sent[1][i] = i % 241;
    CHECK(socketpair(AF_UNIX, SOCK_STREAM, 0, sockets) == 0);
    race(send_twice, receive_twice);
}
