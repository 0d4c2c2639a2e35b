// Two processes that only spin on shared memory are getting somewhere.
#include "family.h"

static void play(atomic_int *turn, int own) {
    for (int round = 0; round < 300; round++) {
        while (*turn % 2 != own) {}
        ++*turn;
    }
}

int main(void) {
    atomic_int *turn = shared_page();
    pid_t child = CHILD(play(turn, 1));
    play(turn, 0);
    CHECK(status_of(child) == 0 && *turn == 600);
}
