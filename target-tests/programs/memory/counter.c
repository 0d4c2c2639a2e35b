/* In C a plain access and an atomic one are the same instruction. Only the source tells them apart. */
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <string.h>

#define STEP 2
#define BUILTIN_FLAG __atomic_load_n(&builtin_flag, __ATOMIC_ACQUIRE)

static int buggy, served, payloads[3], builtin_flag;
static atomic_int atomic_flag_set;
static volatile int volatile_flag;

static void *produce(void *unused) {
    payloads[0] = 1;
    atomic_flag_set = 1;
    payloads[1] = 1;
    __atomic_store_n(&builtin_flag, 1, __ATOMIC_RELEASE);
    payloads[2] = 1;
    volatile_flag = 1;
    if (buggy) served += STEP;
    return unused;
}

int main(int count, char **arguments) {
    buggy = !strcmp(arguments[1], "buggy");
    pthread_t producer;
    pthread_create(&producer, 0, produce, 0);
    while (!atomic_flag_set) sched_yield();
    served += payloads[0];
    while (!BUILTIN_FLAG) sched_yield();
    served += payloads[1];
    while (!volatile_flag) sched_yield();
    served += payloads[2];
    return pthread_join(producer, 0);
}
