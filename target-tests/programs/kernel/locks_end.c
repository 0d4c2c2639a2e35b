/* A file lock ends at the last close, and wakes its waiter, though a snapshot has the file open. */
#include "../subject.h"
#include <sys/file.h>
#include <sys/mman.h>

static char *path;

static void lock_and_close(void) {
    int file = open(path, O_RDONLY);
    CHECK(!flock(file, LOCK_EX));
    void *mapped = mmap(NULL, 1, PROT_READ, MAP_SHARED, file, 0);
    sched_yield();
    close(file);
    munmap(mapped, 1);
}

int main(int argc, char **argv) {
    int file = open(path = argv[0], O_RDONLY), copy = dup(file);
    CHECK(!flock(file, LOCK_EX));
    pthread_t first = start(lock_and_close), second = start(lock_and_close);
    close(file);
    int other = open(path, O_RDONLY);
    CHECK(flock(other, LOCK_SH | LOCK_NB) && errno == EWOULDBLOCK);
    close(copy);
    join(first);
    join(second);
    CHECK(!flock(other, LOCK_EX | LOCK_NB));
}
