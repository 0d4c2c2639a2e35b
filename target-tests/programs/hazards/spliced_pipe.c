/* splice waits at either end, as Rust's io::copy needs. */
#include "../subject.h"
#include <sys/socket.h>

enum { BYTES = 600000 };
static int pipes[2], sockets[2];
static char sent[BYTES], received[BYTES];

static void produce(void) {
    CHECK(write(pipes[1], sent, BYTES) == BYTES);
    close(pipes[1]);
}

static void forward(void) {
    ssize_t moved;
    while ((moved = splice(pipes[0], NULL, sockets[0], NULL, BYTES, 0))) CHECK(moved > 0);
}

int main(void) {
    CHECK(pipe(pipes) == 0 && socketpair(AF_UNIX, SOCK_STREAM, 0, sockets) == 0);
    CHECK(splice(pipes[0], NULL, sockets[0], NULL, 1, SPLICE_F_NONBLOCK) == -1 && errno == EAGAIN);
    pthread_t forwarder = start(forward), producer = start(produce);
    CHECK(recv(sockets[1], received, BYTES, MSG_WAITALL) == BYTES);
    join(forwarder);
    join(producer);
}
