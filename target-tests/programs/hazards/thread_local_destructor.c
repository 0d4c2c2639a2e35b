/* Destructors of thread-locals run before a join returns, and can race. */
#include "../subject.h"

static pthread_key_t key;
static atomic_int destroyed;
static int fixed;

static void destroy(void *value) {
    if (fixed) destroyed += *(int *)value;
    else destroyed = destroyed + *(int *)value;
}

static void owner(void) {
    static int one = 1;
    pthread_setspecific(key, &one);
}

int main(int argc, char **argv) {
    fixed = is_fixed(argc, argv);
    pthread_key_create(&key, destroy);
    race(owner, owner);
    CHECK(destroyed == 2);
}
