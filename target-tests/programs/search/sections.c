// Three threads take one lock once each. With an argument, it is a spin lock that counts its tries.
#include <assert.h>
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static atomic_flag taken;
static int total;

static void *add(void *spins) {
    long tries = 0;
    if (spins) {
        while (atomic_flag_test_and_set(&taken)) tries++, sched_yield();
    } else {
        pthread_mutex_lock(&mutex);
    }
    total++;
    if (spins) {
        atomic_flag_clear(&taken);
    } else {
        pthread_mutex_unlock(&mutex);
    }
    return (void *)tries;
}

int main(int count, char **arguments) {
    pthread_t threads[3];
    for (int n = 0; n < 3; n++) pthread_create(&threads[n], 0, add, count > 1 ? arguments : 0);
    for (int n = 0; n < 3; n++) pthread_join(threads[n], 0);
    assert(total == 3);
}
