/* A counter that is built into programs and as a shared library. */
#include <pthread.h>

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
int count;

void add_one(int fixed) {
    if (fixed) pthread_mutex_lock(&lock);
    count++;
    if (fixed) pthread_mutex_unlock(&lock);
}
