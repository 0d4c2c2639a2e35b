/* Barriers, read-write locks, spin locks and once all block and wake. */
#include "../subject.h"

static pthread_barrier_t barrier;
static pthread_rwlock_t rwlock = PTHREAD_RWLOCK_INITIALIZER;
static pthread_spinlock_t spin;
static pthread_once_t once = PTHREAD_ONCE_INIT;
static int initialised, written, spun;

static void initialise(void) { initialised++; }

static void user(void) {
    pthread_once(&once, initialise);
    pthread_rwlock_wrlock(&rwlock);
    written++;
    pthread_rwlock_unlock(&rwlock);
    pthread_spin_lock(&spin);
    spun++;
    pthread_spin_unlock(&spin);
    pthread_barrier_wait(&barrier);
    CHECK(initialised == 1 && written == 2 && spun == 2);
}

int main(void) {
    pthread_barrier_init(&barrier, NULL, 2);
    pthread_spin_init(&spin, PTHREAD_PROCESS_PRIVATE);
    race(user, user);
}
