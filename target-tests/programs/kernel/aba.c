/* A reader takes an unchanged pointer to mean an unchanged value. It never touches freed memory. */
#include "../subject.h"

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static int *current, *retired[2], fixed;

static void replace(void) {
    for (int round = 0; round < 2; round++) {
        int *next = malloc(sizeof *next);
        pthread_mutex_lock(&lock);
        int *old = current;
        *next = *old + 1, current = next;
        pthread_mutex_unlock(&lock);
        if (fixed) retired[round] = old;
        else free(old);
    }
}

static void compare(void) {
    pthread_mutex_lock(&lock);
    uintptr_t seen = (uintptr_t)current;
    int value = *current;
    pthread_mutex_unlock(&lock);
    pthread_mutex_lock(&lock);
    CHECK(seen != (uintptr_t)current || value == *current);
    pthread_mutex_unlock(&lock);
}

int main(int argc, char **argv) {
    fixed = is_fixed(argc, argv);
    current = calloc(1, sizeof *current);
    race(replace, compare);
}
