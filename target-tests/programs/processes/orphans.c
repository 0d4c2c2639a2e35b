// An orphan gets the signal that it asked for, and goes to the nearest subreaper.
#include "family.h"

int main(void) {
    CHECK(prctl(PR_SET_CHILD_SUBREAPER, 1) == 0);
    sem_t *ready = shared_page();
    sem_init(ready, 1, 0);
    pid_t child = CHILD(
        CHILD(prctl(PR_SET_PDEATHSIG, SIGUSR2); sem_post(ready); pause());
        sem_wait(ready));
    int status;
    CHECK(status_of(child) == 0 && wait(&status) > 0 && status == SIGUSR2);
}
