/* A 10 ms timeout can fire before its waker runs, and a 5 s one cannot. */
#include "../subject.h"

#include <semaphore.h>

static sem_t done;

static void worker(void) { sem_post(&done); }

int main(int argc, char **argv) {
    sem_init(&done, 0, 0);
    double until = now(CLOCK_REALTIME) + (is_fixed(argc, argv) ? 5 : 0.01);
    struct timespec deadline = {until, (until - (time_t)until) * 1e9};
    pthread_t thread = start(worker);
    CHECK(sem_timedwait(&done, &deadline) == 0);
    join(thread);
}
