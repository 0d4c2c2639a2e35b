/* Every execution starts with the same statics, descriptors and mappings. */
#include "../subject.h"

#include <sys/mman.h>

static int runs, ends[2];
static _Thread_local int local_runs;
static char *page;

static void user(void) {
    CHECK(runs++ == 0 && local_runs++ == 0 && page[0]++ == 0);
    CHECK(read(ends[0], &(char){0}, 1) == 1 && write(ends[1], "ab", 2) == 2);
    CHECK(dup(ends[0]) == ends[1] + 1 && munmap(page, 4096) == 0);
    CHECK(read(ends[0], (char[8]){0}, 8) == 2);
}

int main(void) {
    page = mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    CHECK(pipe(ends) == 0 && write(ends[1], "x", 1) == 1);
    race(user, nothing);
}
