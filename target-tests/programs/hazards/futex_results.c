/* A futex wait sees a changed word, and a wake counts whom it woke. */
#include "../subject.h"

#include <linux/futex.h>

static int word;

static long futex(int operation, int value) {
    return syscall(SYS_futex, &word, operation | FUTEX_PRIVATE_FLAG, value, NULL, NULL, 0);
}

static void waiter(void) {
    CHECK(futex(FUTEX_WAIT, 1) == -1 && errno == EAGAIN);
    CHECK(futex(FUTEX_WAIT, 0) == 0);
}

static void waker(void) {
    while (futex(FUTEX_WAKE, 5) != 1) usleep(1000);
    CHECK(futex(FUTEX_WAKE, 5) == 0);
}

int main(void) { race(waiter, waker); }
