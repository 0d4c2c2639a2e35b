/* Fails on purpose, to show random bytes that a replay must repeat. */
#include "../subject.h"

#include <sys/auxv.h>
#include <sys/random.h>

static uint64_t drawn;

static void draw(void) { CHECK(getrandom(&drawn, 8, 0) == 8); }

int main(void) {
    race(draw, nothing);
    printf("drew %lx %lx\n", drawn, *(uint64_t *)getauxval(AT_RANDOM));
    return 1;
}
