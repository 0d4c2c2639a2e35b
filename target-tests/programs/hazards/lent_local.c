/* Optimised code reaches its own locals through the stack pointer, even ones that it has lent. */
#pragma GCC optimize("O2")
#include "../subject.h"

static void *increment(void *count) {
    ++*(int *)count;
    return NULL;
}

int main(int argc, char **argv) {
    int count = 0, fixed = is_fixed(argc, argv);
    pthread_t thread;
    CHECK(pthread_create(&thread, NULL, increment, &count) == 0);
    if (fixed) join(thread);
    count++;
    if (!fixed) join(thread);
    CHECK(count == 2);
}
