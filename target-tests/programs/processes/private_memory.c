// The same address in two processes is two variables.
#include "family.h"

static int count;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

static void add(void) {
    pthread_mutex_lock(&lock);
    count++;
    pthread_mutex_unlock(&lock);
}

static void work(void) {
    race(add, add);
    CHECK(count == 2);
}

int main(void) {
    pid_t child = CHILD(work());
    work();
    CHECK(status_of(child) == 0);
}
