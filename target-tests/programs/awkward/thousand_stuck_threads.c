/* Each of a thousand threads holds one lock and waits for the next. */
#include "../subject.h"

enum { THREADS = 1000 };
static pthread_mutex_t locks[THREADS];
static pthread_barrier_t barrier;
static atomic_int seats;

static void member(void) {
    int seat = seats++;
    pthread_mutex_lock(&locks[seat]);
    pthread_barrier_wait(&barrier);
    pthread_mutex_lock(&locks[(seat + 1) % THREADS]);
}

int main(void) {
    pthread_barrier_init(&barrier, NULL, THREADS);
    for (int i = 1; i < THREADS; i++) start(member);
    member();
}
