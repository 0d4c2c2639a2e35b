/* Each thread spins until the other has finished. */
#include "../subject.h"

static atomic_int finished[2];

static void wait_for(int other) {
    while (!finished[other]) sched_yield();
    finished[!other] = 1;
}

static void first(void) { wait_for(1); }

static void second(void) { wait_for(0); }

int main(void) { race(first, second); }
