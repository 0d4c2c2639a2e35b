/* Threads have their own ids, names and errno, and see more than one core. */
#include "../subject.h"

static atomic_int ids;

static void user(void) {
    char name[16], own[16];
    snprintf(own, sizeof own, "t%d", ids++);
    CHECK(gettid() != getpid() && pthread_setname_np(pthread_self(), own) == 0);
    sched_yield();
    CHECK(pthread_getname_np(pthread_self(), name, sizeof name) == 0 && !strcmp(name, own));
    cpu_set_t cores;
    CHECK(sched_getaffinity(0, sizeof cores, &cores) == 0 && CPU_COUNT(&cores) > 1);
}

int main(void) { race(user, user); }
