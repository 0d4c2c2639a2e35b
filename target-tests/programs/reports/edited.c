// A bug that takes two preemptions, and edits that leave it in place.
#include <pthread.h>
#include <stdio.h>

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct { int stage, calls; } job;

static int swap_stage(int stage) {
    pthread_mutex_lock(&lock);
#ifdef COUNTER
    job.calls++;
#endif
    int before = job.stage;
    if (stage) job.stage = stage;
    pthread_mutex_unlock(&lock);
    return before;
}

#ifdef EXTRACTED
static pthread_mutex_t *volatile chosen = &lock;
static int advance(int stage) { return chosen ? swap_stage(stage) : 0; }
#else
#define advance swap_stage
#endif

static void *writer(void *unused) {
    for (int stage = 1; stage <= 8; stage++) {
#ifdef LOGGED
        printf("stage %d\n", stage);
#endif
        advance(stage);
    }
    return unused;
}

int main(void) {
    pthread_t other;
    pthread_create(&other, 0, writer, 0);
    int first = advance(0);
    int second = advance(0);
    pthread_join(other, 0);
    return first == 3 && second == 6;
}
