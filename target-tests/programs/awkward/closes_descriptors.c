/* Closes every descriptor, one by one and all at once. */
#include "../subject.h"

static void closer(void) {
    for (int descriptor = 0; descriptor < 1100; descriptor++) close(descriptor);
    syscall(SYS_close_range, 0, ~0U, 0);
}

int main(void) {
    race(closer, nothing);
    race(nothing, nothing);
}
