// Loses an update after thousands of hand-offs of uneven length.
#include <pthread.h>
#include <semaphore.h>

enum { ROUNDS = 600 };
static sem_t turns[2];
static volatile int count, work[2];

static void *play(void *side) {
    long own = (long)side;
    for (int round = 0; round < ROUNDS; round++) {
        sem_wait(&turns[own]);
        for (int step = 0; step < round * round % 7; step++) work[own]++;
        sem_post(&turns[!own]);
    }
    count = count + 1;
    return 0;
}

int main(void) {
    pthread_t other;
    sem_init(&turns[0], 0, 1);
    sem_init(&turns[1], 0, 0);
    pthread_create(&other, 0, play, (void *)1);
    play(0);
    pthread_join(other, 0);
    return count != 2;
}
