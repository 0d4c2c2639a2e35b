// Waits on a condition variable with `if` where it needs `while`.
#include <pthread.h>

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t changed = PTHREAD_COND_INITIALIZER;
static int ready;

static void *prepare(void *unused) {
    pthread_mutex_lock(&lock);
    ready = 1;
    pthread_cond_signal(&changed);
    pthread_mutex_unlock(&lock);
    return unused;
}

int main(void) {
    pthread_t other;
    pthread_create(&other, 0, prepare, 0);
    pthread_mutex_lock(&lock);
    if (!ready) pthread_cond_wait(&changed, &lock);
    int seen = ready;
    pthread_mutex_unlock(&lock);
    pthread_join(other, 0);
    return !seen;
}
