/* An alarm runs on the virtual clock. */
#include "../subject.h"

static atomic_int rang;

static void handle(int signal) { rang = signal; }

int main(void) {
    signal(SIGALRM, handle);
    race(nothing, nothing);
    alarm(3600);
    pause();
    CHECK(rang == SIGALRM);
}
