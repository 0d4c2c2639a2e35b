/* A read of a freed block, at the offset that the second argument gives. */
#include "../subject.h"
#include <malloc.h>

static char *block;
static long offset;

static void use(void) { CHECK(block[offset] == 0); }

int main(int argc, char **argv) {
    offset = atol(argv[2]);
    void *aligned;
    CHECK(!posix_memalign(&aligned, 256, 40) && malloc_usable_size(aligned = realloc(aligned, 99)) >= 99);
    free(aligned);
    block = calloc(2, offset + 8);
    pthread_t user = start(use);
    if (is_fixed(argc, argv)) join(user), free(block);
    else free(block), join(user);
}
