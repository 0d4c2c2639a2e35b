/* The reader uses a block that it does not own. */
#include "../subject.h"

static int *_Atomic shared;
static volatile int seen;
static int fixed;

static void reader(void) {
    int *block = fixed ? atomic_exchange(&shared, NULL) : shared;
    if (block) seen = *block;
    if (fixed) free(block);
}

static void owner(void) { free(atomic_exchange(&shared, NULL)); }

int main(int argc, char **argv) {
    fixed = is_fixed(argc, argv);
    shared = calloc(8, sizeof(int));
    race(reader, owner);
}
