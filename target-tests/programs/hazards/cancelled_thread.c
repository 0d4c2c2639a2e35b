/* Cancellation reaches a blocked thread and runs its clean-up. */
#include "../subject.h"

static int cleaned;

static void clean(void *flag) { *(int *)flag = 1; }

static void idler(void) {
    pthread_cleanup_push(clean, &cleaned);
    for (;;) pause();
    pthread_cleanup_pop(0);
}

int main(void) {
    pthread_t thread = start(idler);
    void *result;
    CHECK(pthread_cancel(thread) == 0 && pthread_join(thread, &result) == 0);
    CHECK(result == PTHREAD_CANCELED && cleaned);
}
