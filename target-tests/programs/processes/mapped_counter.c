// Two programs count in a file that each maps at an address of its own.
#include "family.h"

static atomic_int *map(void) {
    return mmap(0, 4096, PROT_READ | PROT_WRITE, MAP_SHARED, open("count", O_RDWR), 0);
}

static void add(atomic_int *count, int is_racy) {
    if (is_racy) *count = *count + 1;
    else ++*count;
}

int main(int argc, char **argv) {
    if (argc > 2) {
        shared_page();
        add(map(), !is_fixed(argc, argv));
        return 0;
    }
    CHECK(ftruncate(open("count", O_CREAT | O_RDWR, 0600), 4096) == 0);
    atomic_int *count = map();
    pid_t child = CHILD(execl(argv[0], argv[0], argv[1], "child", NULL));
    add(count, !is_fixed(argc, argv));
    CHECK(status_of(child) == 0 && *count == 2);
}
