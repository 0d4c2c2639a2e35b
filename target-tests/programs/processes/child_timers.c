// A child's alarm fires while its parent waits.
#include "family.h"

int main(void) {
    pid_t child = CHILD(ualarm(2000, 0); pause());
    CHECK(status_of(child) == SIGALRM);
}
