/* Programs of several cases, each a race of two bodies. `NAME fixed` runs one under a lock. */
#include "../subject.h"

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static int fixed;

static inline void enter(void) {
    if (fixed) pthread_mutex_lock(&lock);
}

static inline void leave(void) {
    if (fixed) pthread_mutex_unlock(&lock);
}

#define GUARDED(...) (enter(), ({ __VA_ARGS__; }), leave())

/* Whether the arguments name this case. */
#define CASE(name) \
    (fixed = argc > 2 && !strcmp(argv[2], "fixed"), argc > 1 && !strcmp(argv[1], name))
