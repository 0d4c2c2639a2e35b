/* Both threads can see the pointer before either clears it. */
#include "../subject.h"

static void *_Atomic block;
static int fixed;

static void release(void) {
    free(fixed ? atomic_exchange(&block, NULL) : block);
    block = NULL;
}

int main(int argc, char **argv) {
    fixed = is_fixed(argc, argv);
    block = malloc(32);
    race(release, release);
}
