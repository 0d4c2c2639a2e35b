// Two processes lock two files, and hold the first while they sleep.
#include "family.h"

static void lock_both(const char *first, const char *second) {
    CHECK(flock(open(first, O_CREAT | O_RDWR, 0600), LOCK_EX) == 0);
    sleep(1000);
    CHECK(flock(open(second, O_CREAT | O_RDWR, 0600), LOCK_EX) == 0);
}

int main(int argc, char **argv) {
    pid_t one = CHILD(lock_both("a", "b"));
    pid_t other = CHILD(is_fixed(argc, argv) ? lock_both("a", "b") : lock_both("b", "a"));
    return status_of(one) || status_of(other);
}
