/* Contention on this mutex uses FUTEX_LOCK_PI. */
#include "../subject.h"

static pthread_mutex_t lock;

static void holder(void) {
    pthread_mutex_lock(&lock);
    usleep(1000);
    pthread_mutex_unlock(&lock);
}

int main(void) {
    pthread_mutexattr_t attributes;
    pthread_mutexattr_init(&attributes);
    pthread_mutexattr_setprotocol(&attributes, PTHREAD_PRIO_INHERIT);
    pthread_mutex_init(&lock, &attributes);
    race(holder, holder);
}
