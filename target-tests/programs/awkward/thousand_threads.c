/* A thousand threads are alive at once. */
#include "../subject.h"

enum { THREADS = 1000 };
static pthread_barrier_t barrier;

static void member(void) { pthread_barrier_wait(&barrier); }

int main(void) {
    static pthread_t threads[THREADS];
    pthread_barrier_init(&barrier, NULL, THREADS);
    for (int i = 0; i < THREADS; i++) threads[i] = start(member);
    for (int i = 0; i < THREADS; i++) join(threads[i]);
}
