// Two processes look for a lock file and then make it.
#include "family.h"

int main(int argc, char **argv) {
    int flags = O_CREAT | O_WRONLY | (!is_fixed(argc, argv) ? 0 : O_EXCL);
    pid_t first = CHILD(_exit(access("lock", F_OK) != 0 && open("lock", flags, 0600) >= 0));
    pid_t second = CHILD(_exit(access("lock", F_OK) != 0 && open("lock", flags, 0600) >= 0));
    CHECK(WEXITSTATUS(status_of(first)) + WEXITSTATUS(status_of(second)) == 1);
}
