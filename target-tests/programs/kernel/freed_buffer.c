/* Only the kernel touches a block, which another thread frees. */
#include <sys/uio.h>

#include "../subject.h"

static char *block;
static int ends[2];

static void receive(void) { CHECK(read(ends[0], block, 1) == 1); }
static void send(void) { CHECK(writev(ends[1], &(struct iovec){block, 1}, 1) == 1); }
static void release(void) { free(block); }

int main(int argc, char **argv) {
    block = calloc(1, 8);
    CHECK(pipe(ends) == 0 && write(ends[1], "x", 1) == 1);
    race(strcmp(argv[2], "read") ? send : receive, is_fixed(argc, argv) ? nothing : release);
}
