/* Threads that are parked or spinning at exit are no failure. */
#include "../subject.h"

static atomic_int never;

static void parked(void) { pause(); }

static void spinner(void) {
    while (!never) {}
}

int main(void) {
    pthread_detach(start(parked));
    pthread_detach(start(spinner));
    pthread_detach(start(nothing));
}
