// Two threads of a child take two locks in opposite orders.
#include "family.h"

static pthread_mutex_t first = PTHREAD_MUTEX_INITIALIZER, second = PTHREAD_MUTEX_INITIALIZER;
static volatile int in_child;

static void take(pthread_mutex_t *outer, pthread_mutex_t *inner) {
    CHECK(pthread_mutex_lock(outer) == 0 && pthread_mutex_lock(inner) == 0);
    CHECK(pthread_mutex_unlock(inner) == 0 && pthread_mutex_unlock(outer) == 0);
}

static void forwards(void) { take(&first, &second); }
static void backwards(void) { take(&second, &first); }

int main(void) { return status_of(CHILD(in_child = 1; race(forwards, backwards))); }
