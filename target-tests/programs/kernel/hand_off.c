/* Items go through one slot by bare spinning. Virtual time shows how long each side spun. */
#include "../subject.h"

enum { ITEMS = 2000 };
static atomic_int slot;

static void take(void) {
    for (int item = 1; item <= ITEMS; item++) {
        while (!slot) {}
        CHECK(atomic_exchange(&slot, 0) == item);
    }
}

int main(void) {
    pthread_t taker = start(take);
    double began = now(CLOCK_PROCESS_CPUTIME_ID);
    for (int item = 1; item <= ITEMS; item++) {
        while (slot) {}
        slot = item;
    }
    join(taker);
    CHECK(now(CLOCK_PROCESS_CPUTIME_ID) - began < ITEMS * 100e-9);
}
