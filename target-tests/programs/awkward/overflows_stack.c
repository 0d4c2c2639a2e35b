/* Recurses until it meets its guard page. */
#include "../subject.h"

static int descend(volatile char *above) {
    volatile char frame[512] = {above[0]};
    return frame[0] ? 0 : descend(frame) + 1;
}

static void diver(void) { descend(""); }

int main(void) { race(diver, nothing); }
