// Runs a program and waits for it.
#include "family.h"

int main(int argc, char **argv, char **environment) {
    pid_t child;
    CHECK(posix_spawn(&child, argv[1], 0, 0, argv + 1, environment) == 0);
    return status_of(child) != 0;
}
