/* Draws from the CPU before the first thread starts, and fails to show what it drew. */
#include "../subject.h"

int main(void) {
    unsigned long drawn;
    asm volatile("rdrand %0" : "=r"(drawn));
    race(nothing, nothing);
    printf("drew %lx\n", drawn);
    return 1;
}
