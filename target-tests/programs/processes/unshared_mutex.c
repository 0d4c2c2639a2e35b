// A mutex in shared memory wakes another process only if it is process-shared.
#include "family.h"

int main(int argc, char **argv) {
    pthread_mutex_t *lock = shared_page();
    pthread_mutexattr_t kind;
    pthread_mutexattr_init(&kind);
    if (is_fixed(argc, argv)) pthread_mutexattr_setpshared(&kind, PTHREAD_PROCESS_SHARED);
    pthread_mutex_init(lock, &kind);
    // With a thread behind it, libc no longer takes short cuts in a private mutex.
    join(start(nothing));
    pid_t child = CHILD(pthread_mutex_lock(lock); pthread_mutex_unlock(lock));
    pthread_mutex_lock(lock), pthread_mutex_unlock(lock);
    return status_of(child);
}
