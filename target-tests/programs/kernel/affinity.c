/* Each thread has its own affinity, which its children inherit, and every count of CPUs agrees. */
#include "../subject.h"
#include <sched.h>

static int allowed(void) {
    cpu_set_t cpus;
    CHECK(!sched_getaffinity(0, sizeof cpus, &cpus));
    return CPU_COUNT(&cpus);
}

static void inherit(void) { CHECK(allowed() == 1 && sched_getcpu() == 1); }

static void pin(void) {
    cpu_set_t cpus = {0};
    CPU_SET(1, &cpus);
    CHECK(!pthread_setaffinity_np(pthread_self(), sizeof cpus, &cpus));
    join(start(inherit));
}

int main(void) {
    join(start(pin));
    CHECK(allowed() == 2 && sysconf(_SC_NPROCESSORS_ONLN) == 2 && sysconf(_SC_NPROCESSORS_CONF) == 2);
    /* The machine's own file could say the same, so see that it is not the one that is read. */
    char link[64] = "", path[32];
    snprintf(path, sizeof path, "/proc/self/fd/%d", open("/sys/devices/system/cpu/online", O_RDONLY));
    CHECK(readlink(path, link, sizeof link) > 0 && strncmp(link, "/sys", 4));
}
