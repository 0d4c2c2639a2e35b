/* A thread's name and priority are its own, and another thread can set and read them. */
#include "../subject.h"
#include <sys/resource.h>

static pthread_barrier_t named;

static void worker(void) {
    char name[16];
    CHECK(setpriority(PRIO_PROCESS, gettid(), 19) == 0 && getpriority(PRIO_PROCESS, 0) == 19);
    pthread_barrier_wait(&named);
    CHECK(pthread_getname_np(pthread_self(), name, sizeof name) == 0 && !strcmp(name, "helper"));
    CHECK(sched_getscheduler(0) == SCHED_BATCH);
}

int main(void) {
    char name[16];
    int nice = getpriority(PRIO_PROCESS, 0);
    pthread_barrier_init(&named, NULL, 2);
    pthread_t thread = start(worker);
    CHECK(pthread_setname_np(thread, "helper") == 0);
    CHECK(pthread_getname_np(thread, name, sizeof name) == 0 && !strcmp(name, "helper"));
    CHECK(pthread_setschedparam(thread, SCHED_BATCH, &(struct sched_param){1}) == EINVAL);
    CHECK(pthread_setschedparam(thread, SCHED_BATCH, &(struct sched_param){0}) == 0);
    pthread_barrier_wait(&named);
    join(thread);
    CHECK(getpriority(PRIO_PROCESS, 0) == nice && sched_getscheduler(0) == SCHED_OTHER);
}
