// A robust mutex passes on when the process that holds it is killed.
#include "family.h"

int main(void) {
    pthread_mutex_t *lock = shared_page();
    pthread_mutexattr_t robust;
    pthread_mutexattr_init(&robust);
    pthread_mutexattr_setpshared(&robust, PTHREAD_PROCESS_SHARED);
    pthread_mutexattr_setrobust(&robust, PTHREAD_MUTEX_ROBUST);
    pthread_mutex_init(lock, &robust);
    sem_t *held = shared_page();
    sem_init(held, 1, 0);
    pid_t child = CHILD(pthread_mutex_lock(lock); sem_post(held); usleep(1000); raise(SIGKILL));
    sem_wait(held);
    CHECK(pthread_mutex_lock(lock) == EOWNERDEAD && status_of(child) == SIGKILL);
}
