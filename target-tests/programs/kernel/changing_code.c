/* Code on the heap, on a stack, and patched over the program's own, by a neighbour on its page. */
#include "../subject.h"
#include <sys/mman.h>

__attribute__((noipa)) static int answer(void) { return 1; }
static int apply(int (*function)(void)) { return function(); }

static void nested(void) {
    int local = 7;
    int inner(void) { return local; }
    CHECK(apply(inner) == 7);
}

int main(void) {
    join(start(nested));
    nested();
    char *block = aligned_alloc(4096, 4096);
    for (int value = 0; value < 3; value++) {
        CHECK(!mprotect(block, 4096, PROT_READ | PROT_WRITE));
        memcpy(block, (char[]){0xb8, value, 0, 0, 0, 0xc3}, 6);
        CHECK(!mprotect(block, 4096, PROT_READ | PROT_EXEC) && apply((void *)block) == value);
    }
    CHECK(answer() == 1 && !mprotect((void *)((long)answer & -4096), 8192, 7));
    memcpy((void *)answer, "\xb8\0\0\0\0\xc3", 6);
    for (int value = 2; value < 5; value++) {
        ((volatile char *)answer)[1] = value;
        CHECK(answer() == value);
    }
}
