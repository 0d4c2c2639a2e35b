// A read fails with EINTR only if some handler lacks SA_RESTART.
#include "family.h"

static void ignore(int signal) {}

int main(int argc, char **argv) {
    struct sigaction action = {.sa_handler = ignore, .sa_flags = !is_fixed(argc, argv) ? 0 : SA_RESTART};
    int ends[2];
    char byte;
    CHECK(sigaction(SIGUSR1, &action, 0) == 0 && pipe(ends) == 0);
    pid_t child = CHILD(CHECK(write(ends[1], "x", 1) == 1));
    CHECK(read(ends[0], &byte, 1) == 1 && status_of(child) == 0);
}
