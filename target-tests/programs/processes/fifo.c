// Either end of a FIFO waits for the other to open it.
#include "family.h"

int main(void) {
    CHECK(mkfifo("fifo", 0600) == 0);
    pid_t child = CHILD(put("fifo", "hello"));
    CHECK(holds("fifo", "hello") && status_of(child) == 0 && unlink("fifo") == 0);
}
