/* A handler runs in the middle of its own thread's update, or before it has been installed. */
#include "../subject.h"

static volatile sig_atomic_t count;
static pthread_t first;

static void add(int number) { count++; }
static void interrupt(void) { pthread_kill(first, SIGUSR1); }

int main(int argc, char **argv) {
    int fixed = is_fixed(argc, argv), is_late = !fixed && !strcmp(argv[2], "late");
    first = pthread_self();
    if (!is_late) signal(SIGUSR1, add);
    pthread_t other = start(!strcmp(argv[2], "timer") ? nothing : interrupt);
    if (!strcmp(argv[2], "timer")) signal(SIGALRM, add), ualarm(100, 0);
    if (is_late) signal(SIGUSR1, add);
    if (fixed || is_late) __atomic_fetch_add(&count, 1, __ATOMIC_SEQ_CST);
    else count = count + 1;
    join(other);
    usleep(1000);
    CHECK(count == 2);
}
