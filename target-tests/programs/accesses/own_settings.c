/* Calls about the calling thread, which others can observe through a buffer or through the kernel. */
#include "pair.h"

#include <sched.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/random.h>

static volatile long buffer[4];
static volatile int has_begun;
static void *const shared = (void *)buffer;
static pthread_t main_thread;
static int file;

static void get_mask(void) { syscall(SYS_rt_sigprocmask, SIG_BLOCK, NULL, shared, 8); }
static void get_stack(void) { sigaltstack(NULL, shared); }
static void get_cpus(void) { syscall(SYS_sched_getaffinity, 0, 8, shared); }
static void get_robust_list(void) { syscall(SYS_get_robust_list, 0, shared, &(size_t){0}); }
static void get_random(void) { CHECK(getrandom(shared, 8, 0) == 8); }
static void get_name(void) { prctl(PR_GET_NAME, shared); }

static body *get;
static void announce_and_fill(void) { GUARDED(has_begun = 1; get()); }
/* Fails only between the other thread's store and its call. */
static void look(void) { GUARDED(CHECK(!has_begun || *buffer != -1)); }
static void race_with(body *call) { *buffer = -1, get = call, race(announce_and_fill, look); }

static void set_cpus(unsigned long cpus) { syscall(SYS_sched_setaffinity, getpid(), 8, &cpus); }
static void narrow(void) { GUARDED(set_cpus(1); set_cpus(3)); }
static void count_cpus(void) {
    cpu_set_t cpus;
    GUARDED(sched_getaffinity(0, sizeof cpus, &cpus));
    CHECK(CPU_COUNT(&cpus) == 2);
}

static void rename_twice(void) { GUARDED(prctl(PR_SET_NAME, "busy"); prctl(PR_SET_NAME, "idle")); }
static void read_name(void) {
    char name[16] = "";
    GUARDED(CHECK(pthread_getname_np(main_thread, name, sizeof name) == 0));
    CHECK(strcmp(name, "busy"));
}

static void map(void) { CHECK(mmap(NULL, 1, PROT_READ, MAP_PRIVATE, file, 0) != MAP_FAILED); }
static void close_file(void) { close(file); }

static void block(void) {
    sigset_t signals;
    sigemptyset(&signals), sigaddset(&signals, SIGUSR1);
    pthread_sigmask(SIG_BLOCK, &signals, NULL);
}
static void interrupt(void) { syscall(SYS_tgkill, getpid(), getpid(), SIGUSR1); }

/* Runs `own` on the main thread while another runs `other`. */
static void beside(body *own, body *other) {
    pthread_t thread = start(other);
    own();
    join(thread);
}

int main(int argc, char **argv) {
    main_thread = pthread_self();
    if (CASE("mask")) race_with(get_mask);
    if (CASE("stack")) race_with(get_stack);
    if (CASE("cpus")) race_with(get_cpus);
    if (CASE("robust_list")) race_with(get_robust_list);
    if (CASE("random")) race_with(get_random);
    if (CASE("name_buffer")) race_with(get_name);
    if (CASE("affinity")) beside(count_cpus, narrow);
    if (CASE("name")) beside(rename_twice, read_name);
    if (CASE("mapping")) {
        file = open(argv[0], O_RDONLY);
        beside(map, fixed ? nothing : close_file);
    }
    if (CASE("block")) {
        if (fixed) block();
        beside(block, interrupt);
    }
    if (CASE("apart")) race(block, block);
}
