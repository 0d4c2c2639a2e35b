/* Writes 64 MB and then fails. */
#include "../subject.h"

static void flood(void) {
    static char block[1 << 16];
    memset(block, '\n', sizeof block);
    for (int i = 0; i < 1024; i++) CHECK(write(1, block, sizeof block) > 0);
}

int main(void) {
    race(flood, nothing);
    return 1;
}
