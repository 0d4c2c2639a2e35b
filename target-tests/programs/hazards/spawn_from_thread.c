/* posix_spawn shares its parent's memory until the child execs. */
#include "../subject.h"

#include <spawn.h>

static void spawner(void) {
    pid_t child;
    CHECK(posix_spawnp(&child, "sh", NULL, NULL, (char *[]){"sh", "-c", "exit 7", NULL}, environ) == 0);
    CHECK(exit_status(child) == 7);
    CHECK(posix_spawn(&child, "/no/such/program", NULL, NULL, (char *[]){"x", NULL}, environ) == ENOENT);
}

int main(void) { race(spawner, spawner); }
