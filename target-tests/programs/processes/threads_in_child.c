// Two threads lose an update. It is meant to be run by another program.
#include "family.h"

static atomic_int count;
static int is_racy;

static void add(void) {
    if (is_racy) count = count + 1;
    else ++count;
}

int main(int argc, char **argv) {
    is_racy = !is_fixed(argc, argv);
    race(add, add);
    CHECK(count == 2);
}
