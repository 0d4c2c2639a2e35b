/* malloc sets errno when it fails, and mallinfo2 follows what is in use. */
#include "../subject.h"
#include <malloc.h>

static void allocate(void) {
    volatile size_t too_much = -4096;
    CHECK(!malloc(too_much) && errno == ENOMEM);
    size_t before = mallinfo2().uordblks;
    void *block = malloc(10000);
    CHECK(mallinfo2().uordblks >= before + 10000);
    free(block);
    CHECK(mallinfo2().uordblks < before + 10000);
    /* Enough large blocks for some to come out of quarantine. */
    for (int round = 0; round < 12; round++) {
        char *large = malloc(3 << 20);
        large[1 << 20] = 1;
        free(large);
    }
}

int main(void) { join(start(allocate)); }
