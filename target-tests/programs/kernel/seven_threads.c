/* Starts so many threads that libc unmaps some of their stacks. */
#include "../subject.h"

int main(void) {
    pthread_t threads[7];
    for (int i = 0; i < 7; i++) threads[i] = start(nothing);
    for (int i = 0; i < 7; i++) join(threads[i]);
    /* The real process that this execution ran in. */
    char stat[16] = "";
    CHECK(read(open("/proc/self/stat", O_RDONLY), stat, sizeof stat - 1) > 0);
    printf("%d", atoi(stat));
}
