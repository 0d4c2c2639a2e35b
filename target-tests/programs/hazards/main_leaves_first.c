/* The process lives on after its main thread, which can be joined. */
#include "../subject.h"

static pthread_t leader;
static int status;

static void survivor(void) {
    join(leader);
    exit(status);
}

int main(int argc, char **argv) {
    status = !is_fixed(argc, argv);
    leader = pthread_self();
    start(survivor);
    pthread_exit(NULL);
}
