// A record lock names its holder, and a wait that would deadlock is refused.
#include "family.h"

static int lock(int file, int command, int byte) {
    return fcntl(file, command, &(struct flock){F_WRLCK, SEEK_SET, byte, 1});
}

// Locks one byte, and then the one that the other process has.
static int cross(int file, int own, sem_t *ready, pid_t other) {
    CHECK(lock(file, F_SETLK, own) == 0);
    sem_post(&ready[own]), sem_wait(&ready[!own]);
    struct flock theirs = {F_WRLCK, SEEK_SET, !own, 1};
    CHECK(fcntl(file, F_GETLK, &theirs) == 0 && theirs.l_pid == other);
    int refused = lock(file, F_SETLKW, !own) == -1 && errno == EDEADLK;
    close(file);
    return refused;
}

int main(void) {
    sem_t *ready = shared_page();
    sem_init(&ready[0], 1, 0), sem_init(&ready[1], 1, 0);
    int file = open("locked", O_CREAT | O_RDWR, 0600);
    pid_t child = CHILD(_exit(cross(file, 1, ready, getppid())));
    int refusals = cross(file, 0, ready, child);
    CHECK(refusals + WEXITSTATUS(status_of(child)) == 1);
}
