/* One thread accepts a connection from another, on a port that it opened. */
#include "../subject.h"

#include <netinet/in.h>

static int listener;
static struct sockaddr_in address = {.sin_family = AF_INET};

static void server(void) {
    int peer = accept(listener, NULL, NULL);
    char byte;
    CHECK(read(peer, &byte, 1) == 1 && write(peer, &byte, 1) == 1 && read(peer, &byte, 1) == 0);
}

static void client(void) {
    int peer = socket(AF_INET, SOCK_STREAM, 0);
    char byte = 0;
    CHECK(connect(peer, (struct sockaddr *)&address, sizeof address) == 0);
    CHECK(write(peer, "x", 1) == 1 && read(peer, &byte, 1) == 1 && byte == 'x');
    close(peer);
}

int main(void) {
    socklen_t size = sizeof address;
    address.sin_addr.s_addr = htonl(INADDR_LOOPBACK);
    listener = socket(AF_INET, SOCK_STREAM, 0);
    CHECK(bind(listener, (struct sockaddr *)&address, size) == 0 && listen(listener, 1) == 0);
    CHECK(getsockname(listener, (struct sockaddr *)&address, &size) == 0);
    race(server, client);
}
