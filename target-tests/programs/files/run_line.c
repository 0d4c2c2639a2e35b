/* Runs a shell line `before` or `after` a race, in every execution. */
#include "../subject.h"

static atomic_int count;

static void add(void) { count++; }

int main(int argc, char **argv) {
    if (!strcmp(argv[1], "before")) CHECK(system(argv[2]) == 0);
    race(add, add);
    if (!strcmp(argv[1], "after")) CHECK(system(argv[2]) == 0);
}
