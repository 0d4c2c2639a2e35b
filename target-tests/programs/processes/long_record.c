// A write to a pipe is atomic only up to PIPE_BUF bytes.
#include "family.h"

int main(int argc, char **argv) {
    static char record[8192];
    int ends[2], size = !is_fixed(argc, argv) ? 8192 : 4096;
    CHECK(pipe(ends) == 0);
    pid_t child = CHILD(CHECK(write(ends[1], record, size) == size));
    CHECK(read(ends[0], record, size) == size && status_of(child) == 0);
}
