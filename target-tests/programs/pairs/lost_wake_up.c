/* The waiter checks its flag before it takes the lock. */
#include "../subject.h"

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t changed = PTHREAD_COND_INITIALIZER;
static atomic_int ready;
static int fixed;

static void waiter(void) {
    if (ready) return;
    pthread_mutex_lock(&lock);
    if (!(fixed && ready)) pthread_cond_wait(&changed, &lock);
    pthread_mutex_unlock(&lock);
}

static void waker(void) {
    pthread_mutex_lock(&lock);
    ready = 1;
    pthread_cond_signal(&changed);
    pthread_mutex_unlock(&lock);
}

int main(int argc, char **argv) {
    fixed = is_fixed(argc, argv);
    race(waiter, waker);
}
