/* Never ends, and touches no memory. */
#include "../subject.h"

static void looper(void) {
    for (;;) {}
}

int main(void) { race(looper, nothing); }
