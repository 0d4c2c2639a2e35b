/* One thread frees a block and another allocates, and equal pointers are taken for one object. */
#include "../subject.h"

static int *_Atomic current;
static int fixed;

static void retire(void) {
    int *old = atomic_exchange(&current, NULL);
    if (!fixed) free(old);
}

static void refill(void) {
    int *next = malloc(sizeof *next), *empty = NULL;
    atomic_compare_exchange_strong(&current, &empty, next);
}

static void *first;
static void publish(void) {
    pthread_t refiller = start(refill), retirer = start(retire);
    int *seen = current;
    join(refiller), join(retirer);
    /* The first block has been retired by now. */
    CHECK(seen != first || current != seen);
}

static _Atomic uintptr_t last_key;
static void use_key(void) {
    void *key = malloc(40);
    last_key = (uintptr_t)key;
    if (!fixed) free(key);
}

static void expect_new_key(void) {
    uintptr_t known = last_key;
    CHECK((uintptr_t)malloc(40) != known);
}

int main(int argc, char **argv) {
    fixed = is_fixed(argc, argv);
    first = current = malloc(sizeof *current);
    if (!strcmp(argv[2], "publish")) publish();
    else race(expect_new_key, use_key);
}
