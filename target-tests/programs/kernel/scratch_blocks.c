/* Threads free and allocate as they count under a lock, but share no pointer. */
#include "../subject.h"

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static long total;

static void count(void) {
    for (int round = 0; round < 2; round++) free(malloc(24));
    pthread_mutex_lock(&lock);
    total++;
    pthread_mutex_unlock(&lock);
}

int main(void) { race(count, count); }
