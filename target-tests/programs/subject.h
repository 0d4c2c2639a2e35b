/* What the C subjects share. A broken promise exits with status 1 and names the check. */
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define CHECK(condition) \
    ((condition) ? (void)0 \
                 : (fprintf(stderr, "line %d: %s (errno %d)\n", __LINE__, #condition, errno), _exit(1)))

typedef void body(void);

static inline void *call(void *run) {
    ((body *)run)();
    return NULL;
}

static inline pthread_t start(body *run) {
    pthread_t thread;
    CHECK(pthread_create(&thread, NULL, call, (void *)run) == 0);
    return thread;
}

static inline void join(pthread_t thread) { CHECK(pthread_join(thread, NULL) == 0); }

/* Runs each body on a thread of its own, and waits for both. */
static inline void race(body *first, body *second) {
    pthread_t a = start(first), b = start(second);
    join(a);
    join(b);
}

static inline void nothing(void) {}

static inline double now(clockid_t clock) {
    struct timespec time;
    CHECK(clock_gettime(clock, &time) == 0);
    return time.tv_sec + time.tv_nsec / 1e9;
}

static inline int exit_status(pid_t child) {
    int status;
    CHECK(waitpid(child, &status, 0) == child && WIFEXITED(status));
    return WEXITSTATUS(status);
}

static inline int is_fixed(int argc, char **argv) { return argc > 1 && !strcmp(argv[1], "fixed"); }
