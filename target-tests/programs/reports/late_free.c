// Uses a block long after it was freed, in an execution too long to keep whole.
#include <pthread.h>
#include <stdlib.h>

static int *block;
static volatile long work;

static void *idle(void *unused) { return unused; }
static void *use(void *unused) { return (void *)(long)*block; }

int main(void) {
    pthread_t thread;
    pthread_create(&thread, 0, idle, 0);
    pthread_join(thread, 0);
    block = calloc(1, sizeof *block);
    free(block);
    for (long round = 0; round < 1050000; round++) work++;
    pthread_create(&thread, 0, use, 0);
    return pthread_join(thread, 0);
}
