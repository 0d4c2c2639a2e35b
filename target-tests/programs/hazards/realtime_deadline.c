/* A condition variable's deadline is on the real-time clock. */
#include "../subject.h"

static void waiter(void) {
    pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    pthread_cond_t never = PTHREAD_COND_INITIALIZER;
    struct timespec deadline = {.tv_sec = time(NULL) + 600};
    pthread_mutex_lock(&lock);
    while (pthread_cond_timedwait(&never, &lock, &deadline) != ETIMEDOUT) {}
    CHECK(now(CLOCK_REALTIME) >= deadline.tv_sec && now(CLOCK_REALTIME) < deadline.tv_sec + 60);
}

int main(void) { race(waiter, nothing); }
