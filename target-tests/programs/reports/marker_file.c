// Two threads each check that a file is absent, and then make it.
#include <fcntl.h>
#include <pthread.h>
#include <unistd.h>

static void *claim(void *unused) {
    if (access("marker", F_OK) == 0) return 0;
    return (void *)(long)(open("marker", O_CREAT | O_EXCL | O_WRONLY, 0600) < 0);
}

int main(void) {
    pthread_t other;
    void *failed;
    pthread_create(&other, 0, claim, 0);
    int own = claim(0) != 0;
    pthread_join(other, &failed);
    return own || failed;
}
