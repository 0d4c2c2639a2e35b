/* A forked child runs normally, threads included, and is slower than its parent. */
#include "../subject.h"

static void forker(void) {
    int ends[2];
    CHECK(pipe(ends) == 0);
    pid_t child = fork();
    if (child == 0) {
        race(nothing, nothing);
        usleep(2000);
        _exit(write(ends[1], "x", 1) + 6);
    }
    CHECK(read(ends[0], &(char){0}, 1) == 1 && exit_status(child) == 7);
}

int main(void) { race(forker, nothing); }
