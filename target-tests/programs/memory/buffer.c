/* The kernel reads a buffer that another thread writes. Fixed, that thread first takes the data. */
#include <pthread.h>
#include <string.h>
#include <unistd.h>

static char text[4];
static int ends[2], buggy;

static void *overwrite(void *unused) {
    char taken[4];
    if (!buggy) read(ends[0], taken, sizeof taken);
    text[1] = 'x';
    return unused;
}

int main(int count, char **arguments) {
    buggy = !strcmp(arguments[1], "buggy");
    pthread_t other;
    pipe(ends);
    pthread_create(&other, 0, overwrite, 0);
    write(ends[1], text, sizeof text);
    return pthread_join(other, 0);
}
