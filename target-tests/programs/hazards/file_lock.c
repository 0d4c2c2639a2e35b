/* A thread that waits for a file lock lets its holder run. */
#include "../subject.h"

#include <sys/file.h>

static char path[4096];
static int count;

static void add(void) {
    int file = open(path, O_CREAT | O_RDWR, 0600);
    CHECK(flock(file, LOCK_EX) == 0);
    count++;
    close(file);
}

int main(void) {
    snprintf(path, sizeof path, "%s/lock", getenv("TMPDIR") ?: ".");
    race(add, add);
    CHECK(count == 2);
}
