/* Spins make progress: bare, with pause, and with a yield. */
#include "../subject.h"

static atomic_int turn;

static void first(void) {
    while (turn != 1) {}
    turn = 2;
    while (turn != 3) sched_yield();
}

static void second(void) {
    turn = 1;
    while (turn != 2) __builtin_ia32_pause();
    turn = 3;
}

int main(void) { race(first, second); }
