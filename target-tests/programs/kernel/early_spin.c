/* Before any thread starts, the program spins until a timer's signal comes, and then a child's. */
#include "../subject.h"

static volatile sig_atomic_t rang;
static void ring(int number) { rang = number; }

int main(int argc, char **argv) {
    signal(SIGALRM, ring);
    signal(SIGUSR1, ring);
    pid_t parent = getpid();
    if (argc == 1) ualarm(10000, 0);
    else if (!fork()) usleep(2000), _exit(kill(parent, SIGUSR1));
    while (!rang) {}
    race(nothing, nothing);
}
