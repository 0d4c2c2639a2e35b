// A reader that keeps the write end open never sees the end of the pipe.
#include "family.h"

int main(int argc, char **argv) {
    int ends[2];
    char byte;
    CHECK(pipe(ends) == 0);
    pid_t child = CHILD(if (is_fixed(argc, argv)) close(ends[1]); CHECK(read(ends[0], &byte, 1) == 0));
    close(ends[1]);
    return status_of(child);
}
