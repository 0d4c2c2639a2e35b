/* A temporary file is as old as the program's own clock says. */
#include "../subject.h"
#include <sys/stat.h>

static long age(int file) {
    struct stat status;
    CHECK(fstat(file, &status) == 0);
    return time(NULL) - status.st_mtime;
}

static void write_and_wait(void) {
    char path[4096];
    snprintf(path, sizeof path, "%s/timesXXXXXX", getenv("TMPDIR"));
    int file = mkstemp(path);
    CHECK(age(file) < 2);
    sleep(60);
    CHECK(age(file) >= 60 && age(file) < 62);
    CHECK(write(file, "x", 1) == 1 && age(file) < 2);
}

int main(void) { race(write_and_wait, write_and_wait); }
