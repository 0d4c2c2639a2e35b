/* One thread uses a page while another unmaps, protects, empties or moves it. */
#include "../subject.h"
#include <sys/mman.h>

static char *page, *how;

static void use(void) { CHECK(page[8]++ == 1); }

static void change(void) {
    if (!strcmp(how, "unmap")) munmap(page, 4096);
    if (!strcmp(how, "protect")) mprotect(page, 4096, PROT_READ);
    if (!strcmp(how, "empty")) madvise(page, 4096, MADV_DONTNEED);
    if (!strcmp(how, "move")) mremap(page, 4096, 1 << 20, MREMAP_MAYMOVE);
}

int main(int argc, char **argv) {
    how = argv[2];
    /* This makes the mapping newer than the snapshot. */
    if (argc > 3) join(start(nothing));
    page = mmap(NULL, 8192, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    page[8] = 1;
    if (is_fixed(argc, argv)) join(start(use)), join(start(change));
    else race(use, change);
}
