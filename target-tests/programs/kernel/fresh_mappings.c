/* Whatever an execution maps, protects and unmaps, the next starts with memory as it was. */
#include "../subject.h"
#include <sys/mman.h>

static atomic_int turn;

static void churn(void) {
    size_t len = 4096 * (2 + turn++);
    char *pages = mmap(NULL, len, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    for (size_t at = 0; at < len; at += 4096) CHECK(pages[at]++ == 0);
    CHECK(!mprotect(pages, 4096, PROT_READ) && !munmap(pages + 4096, len - 4096));
    char *block = calloc(1, 1 << 20);
    CHECK(block[1 << 19]++ == 0);
    free(block);
}

int main(void) { race(churn, churn); }
