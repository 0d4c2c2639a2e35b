/* The main stack grows to a limit that the program raises, before its threads start or after. */
#include "../subject.h"
#include <sys/resource.h>

static int descend(int pages) {
    volatile char page[4096];
    page[0] = 0;
    return pages ? descend(pages - 1) + page[0] : 0;
}

static void use_stack(int megabytes) {
    struct rlimit limit;
    getrlimit(RLIMIT_STACK, &limit);
    limit.rlim_cur = (megabytes + 1) << 20;
    CHECK(!setrlimit(RLIMIT_STACK, &limit));
    descend(megabytes << 8);
}

int main(void) {
    use_stack(10);
    race(nothing, nothing);
    use_stack(14);
}
