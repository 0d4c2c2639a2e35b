/* Makes a seeded sequence of the system calls that Weaver emulates, with good and bad arguments.
 *
 *     calls SEED COUNT          prints one line for each call
 *     calls SEED COUNT FILE     fails at the first line that differs from FILE's
 *
 * The sequence runs before the first thread, on another thread, and on the main one afterwards.
 * A line holds nothing that Linux leaves open: no address, id or exact time. Signals go only to
 * this process, or to an id that no process can have. */
#include "../subject.h"
#include <linux/futex.h>
#include <sched.h>
#include <setjmp.h>
#include <stdarg.h>
#include <sys/epoll.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/random.h>
#include <sys/resource.h>
#include <sys/time.h>
#include <sys/timerfd.h>

enum { PAGE = 4096, PAGES = 12, BAD = 4096, NOBODY = 0x3fffffff, CLOSED = 900 };
#define PICK(...) ((long[]){__VA_ARGS__}[draw(sizeof(long[]){__VA_ARGS__} / sizeof(long))])
/* Usually `good`, and now and then one of the others. */
#define MOSTLY(good, ...) (draw(6) ? (long)(good) : PICK(__VA_ARGS__))
#define POINTER(good) MOSTLY(good, 0, BAD)
#define SET_SIZE MOSTLY(8, 0, 4, 16)
#define SIGNAL PICK(SIGUSR1, SIGUSR2, SIGURG, 40)
#define CALL(name, ...) call_named(#name, SYS_##name, (long[6]){__VA_ARGS__})

static uint64_t state;
static int count, timers[2], channel[2], poller;
static char line[600], *expected, *arena, signal_stack[1 << 16];
static long latest[6];
static sigjmp_buf probing;

static long draw(long below) {
    state = state * 6364136223846793005 + 1442695040888963407;
    return (state >> 33) % below;
}

static void note(const char *format, ...) {
    va_list values;
    va_start(values, format);
    vsnprintf(line + strlen(line), sizeof line - strlen(line), format, values);
    va_end(values);
}

static void end_line(void) {
    size_t len = strlen(line);
    if (!expected) {
        puts(line);
    } else if (strncmp(expected, line, len) || expected[len] != '\n') {
        fprintf(stderr, "natively: %.*s\nhere:     %s\n", (int)strcspn(expected, "\n"), expected, line);
        for (int i = 0; i < 6; i++) fprintf(stderr, "argument %d: %#lx\n", i, latest[i]);
        _exit(1);
    } else {
        expected += len + 1;
    }
    line[0] = 0;
}

static long call_named(const char *name, long number, long arguments[6]) {
    note(" %s", name);
    memcpy(latest, arguments, sizeof latest);
    long *a = arguments, result = syscall(number, a[0], a[1], a[2], a[3], a[4], a[5]);
    note(result == -1 ? " fails %d" : " works", errno);
    return result;
}

static uint64_t some_signals(void) {
    uint64_t set = draw(4) ? 0 : 1L << (SIGKILL - 1);
    for (int i = draw(4); i > 0; i--) set |= 1L << (SIGNAL - 1);
    return set;
}

static void handle(int number, siginfo_t *info, void *context) {
    uint64_t mask;
    syscall(SYS_rt_sigprocmask, 0, 0, &mask, 8);
    int is_aside = (size_t)((char *)&mask - signal_stack) < sizeof signal_stack;
    note(" [signal %d, code %d, mask %lx, aside %d]", number, info->si_code, mask, is_aside);
}

static void leave_probe(int number) { siglongjmp(probing, 1); }

static void signals(void) {
    static struct { long handler, flags, restorer, mask; } action, old;
    static struct timespec time;
    static siginfo_t info;
    static uint64_t set, before;
    set = some_signals(), before = 0, time = (struct timespec){MOSTLY(0, -1), MOSTLY(0, 900, -1, 1e9)};
    info = (siginfo_t){.si_code = SI_QUEUE};
    switch (draw(11)) {
    case 0:
        syscall(SYS_rt_sigaction, SIGSEGV, 0, &action, 8);
        action.handler = MOSTLY(handle, (long)SIG_IGN), action.mask = set, old.flags = old.mask = 0;
        action.flags = action.flags & 0x4000000 | SA_SIGINFO | PICK(0, SA_ONSTACK, SA_NODEFER, SA_RESTART, 0x400);
        CALL(rt_sigaction, MOSTLY(SIGNAL, 0, SIGKILL, 65), POINTER(&action), POINTER(&old), SET_SIZE);
        return note(" %lx %lx", old.flags, old.mask);
    case 1:
    case 2:
        CALL(rt_sigprocmask, MOSTLY(draw(3), 7), POINTER(&set), POINTER(&before), SET_SIZE);
        return note(" %lx", before);
    case 3:
        CALL(rt_sigpending, POINTER(&before), SET_SIZE);
        return note(" %lx", before);
    case 4:
        return note(" %ld", CALL(rt_sigtimedwait, POINTER(&set), POINTER(&info), MOSTLY(&time, BAD), SET_SIZE));
    case 5:
        CALL(kill, MOSTLY(getpid(), NOBODY), MOSTLY(SIGNAL, 0, 65, -1));
        return;
    case 6:
        if (draw(2)) CALL(tkill, MOSTLY(gettid(), NOBODY, 0, -1), MOSTLY(SIGNAL, 0, 65));
        else CALL(tgkill, MOSTLY(getpid(), NOBODY, 0), MOSTLY(gettid(), NOBODY, -1), MOSTLY(SIGNAL, 0, 65));
        return;
    case 7:
        if (draw(2)) CALL(rt_sigqueueinfo, getpid(), MOSTLY(SIGNAL, 0, 65), POINTER(&info));
        else CALL(rt_tgsigqueueinfo, getpid(), MOSTLY(gettid(), NOBODY), SIGNAL, POINTER(&info));
        return;
    case 8: {
        static stack_t stack, former;
        stack = (stack_t){signal_stack, MOSTLY(0, SS_DISABLE, 8, 1 << 31), MOSTLY(sizeof signal_stack, 100)};
        former = (stack_t){0};
        CALL(sigaltstack, POINTER(&stack), POINTER(&former));
        return note(" %x %zu", former.ss_flags, former.ss_size);
    }
    default:
        /* Waits that a signal which is already pending ends. */
        syscall(SYS_rt_sigaction, SIGUSR1, 0, &old, 8);
        if (old.handler != (long)handle) return;
        before = 1L << (SIGUSR1 - 1), set &= ~before;
        syscall(SYS_rt_sigprocmask, SIG_BLOCK, &before, 0, 8);
        syscall(SYS_tkill, gettid(), SIGUSR1);
        time.tv_sec = PICK(0, 100);
        if (draw(2)) CALL(rt_sigsuspend, POINTER(&set), SET_SIZE);
        else CALL(ppoll, 0, 0, (long)&time, MOSTLY(&set, BAD), SET_SIZE);
    }
}

static void timing(void) {
    static long time[2], setting[4], old[4];
    long clock = MOSTLY(PICK(CLOCK_REALTIME, CLOCK_MONOTONIC, CLOCK_BOOTTIME), 4, 5, 10, 99);
    long timer = MOSTLY(timers[draw(2)], CLOSED, channel[0]);
    time[0] = MOSTLY(0, -1), time[1] = MOSTLY(500, -1, 1e9);
    for (int i = 0; i < 4; i++) old[i] = 0, setting[i] = i % 2 ? MOSTLY(0, 0, 0, -1, 1e9) : MOSTLY(1000 * draw(3), 0, -1);
    switch (draw(12)) {
    case 0: CALL(nanosleep, POINTER(time), PICK(0, BAD)); return;
    case 1: CALL(clock_nanosleep, clock, draw(2), POINTER(time)); return;
    case 2: CALL(clock_gettime, clock, POINTER(time)); return;
    case 3: CALL(gettimeofday, POINTER(time), POINTER(old)); return;
    case 4: CALL(time, POINTER(time)); return;
    case 5: old[2] = CALL(alarm, 1000 * draw(3)); break;
    case 6: CALL(setitimer, MOSTLY(ITIMER_REAL, 9), MOSTLY(setting, BAD), POINTER(old)); break;
    case 7: CALL(getitimer, MOSTLY(ITIMER_REAL, ITIMER_PROF, 9), POINTER(old)); break;
    case 8: {
        int made = CALL(timerfd_create, clock, MOSTLY(TFD_NONBLOCK, 1, 2));
        if (made >= 0) close(timers[0]), timers[0] = made;
        if (draw(2)) close(timers[1]), timers[1] = dup(timers[0]);
        return;
    }
    case 9: CALL(timerfd_gettime, timer, POINTER(old)); break;
    default: CALL(timerfd_settime, timer, MOSTLY(0, 8), POINTER(setting), POINTER(old));
    }
    note(" %ld %ld", (old[0] + 500) / 1000, (old[2] + 500) / 1000);
}

static void waiting(void) {
    static long time[2], set[16];
    static uint32_t words[2] = {1, 1};
    static struct pollfd polled;
    static struct epoll_event event;
    time[0] = MOSTLY(0, -1), time[1] = MOSTLY(5, -1), set[0] = 1L << channel[0];
    polled = (struct pollfd){MOSTLY(channel[0], CLOSED, -1), POLLIN};
    long word = MOSTLY(words, (long)words + 1, BAD), result, flags = FUTEX_PRIVATE_FLAG | MOSTLY(0, FUTEX_CLOCK_REALTIME);
    switch (draw(12)) {
    case 0: result = CALL(futex, word, PICK(FUTEX_WAIT, FUTEX_WAIT_BITSET) | flags, draw(2), MOSTLY(time, BAD), 0, MOSTLY(-1, 0)); break;
    case 1: result = CALL(futex, word, MOSTLY(PICK(FUTEX_WAKE, FUTEX_WAKE_BITSET), 2, 50) | flags, 1, 0, 0, MOSTLY(-1, 0)); break;
    case 2: result = CALL(futex, word, PICK(FUTEX_REQUEUE, FUTEX_CMP_REQUEUE) | flags, MOSTLY(1, -1), MOSTLY(1, -1), (long)&words[1], draw(2)); break;
    case 3: result = CALL(poll, POINTER(&polled), draw(2), 0), note(" %x", polled.revents); break;
    case 4: result = CALL(ppoll, POINTER(&polled), draw(2), MOSTLY(time, BAD)); break;
    case 5: result = CALL(select, MOSTLY(64, 0, -1), POINTER(set), 0, 0, MOSTLY(time, BAD)); break;
    case 6: result = CALL(pselect6, MOSTLY(64, 0, -1), POINTER(set), 0, 0, MOSTLY(time, BAD)); break;
    case 7: result = CALL(epoll_wait, MOSTLY(poller, CLOSED, channel[0]), (long)&event, MOSTLY(1, 0), 0); break;
    case 8: result = CALL(epoll_pwait, MOSTLY(poller, CLOSED), (long)&event, 1, 0, POINTER(&set[1]), SET_SIZE); break;
    default: result = draw(3) ? read(channel[0], set, 64) : write(channel[1], set, 1);
    }
    note(" %ld", result);
}

/* What each page of the arena allows, and its first byte. */
static void survey(void) {
    note(" ");
    for (volatile char *volatile page = arena; page < arena + PAGES * PAGE; page += PAGE) {
        volatile char seen = '-';
        if (!sigsetjmp(probing, 1)) seen = 'a' + *page, *page = (*page + 1) % 26, seen += 'A' - 'a';
        note("%c", seen);
    }
}

static void memory(void) {
    static unsigned char resident[PAGES];
    long at = (long)arena + PAGE * draw(PAGES - 4) + MOSTLY(0, 0, 1), len = MOSTLY(PAGE * (1 + draw(3)), 0, 1);
    long protection = PICK(0, PROT_READ, 3, 3, 3), flags = MAP_ANONYMOUS | MOSTLY(MAP_PRIVATE, 0), result;
    switch (draw(10)) {
    case 0:
    case 1: CALL(mmap, at, len, protection, flags | PICK(MAP_FIXED, MAP_FIXED_NOREPLACE), -1, MOSTLY(0, 1)); break;
    case 2:
        result = CALL(mmap, 0, MOSTLY(len, -1), 3, MOSTLY(flags, MAP_PRIVATE), CLOSED, MOSTLY(0, 1));
        if (result != -1) note(" %d", ((char *)result)[0]++), munmap((void *)result, len);
        break;
    case 3: CALL(munmap, at, len); break;
    case 4: CALL(mprotect, at, len, MOSTLY(protection, 0x40)); break;
    case 5: CALL(madvise, at, len, PICK(MADV_DONTNEED, MADV_NORMAL, MADV_RANDOM, 77)); break;
    case 6: CALL(msync, at, len, MOSTLY(MS_ASYNC, 0x40)); break;
    case 7: CALL(mincore, at, len, (long)resident); break;
    case 8: CALL(munlock, at, len); break;
    default: {
        /* More than one page could span mappings that the kernel may or may not have merged. */
        long how = MOSTLY(PICK(0, MREMAP_MAYMOVE, MREMAP_MAYMOVE | MREMAP_FIXED), MREMAP_FIXED, 0x40);
        if (how == MREMAP_MAYMOVE) len = 2 * PAGE;
        /* Older kernels unmap the target before they look at the source. */
        if (how & MREMAP_FIXED && mincore((void *)at, 1, resident)) return;
        result = CALL(mremap, at, PAGE, len, how, (long)arena + PAGE * (PAGES - 3));
        if (how == MREMAP_MAYMOVE && result != -1) munmap((void *)result, len);
    }
    }
    survey();
}

static void attributes(void) {
    static long words[128], base;
    static char name[16];
    static int level;
    long who = MOSTLY(PICK(0, gettid()), NOBODY), result = 0;
    memset(words, draw(4) ? -1 : 0, sizeof words), level = MOSTLY(0, 100);
    switch (draw(14)) {
    case 0: CALL(sched_getaffinity, who, MOSTLY(sizeof words, 0, 1001), POINTER(words)); break;
    case 1: CALL(sched_setaffinity, who, MOSTLY(sizeof words, 0), POINTER(words)); break;
    case 2: CALL(getcpu, POINTER(words), POINTER(&words[1])); break;
    case 3: result = CALL(getrandom, POINTER(words), 8 * draw(3), MOSTLY(0, GRND_NONBLOCK, 64)); break;
    case 4: snprintf(name, sizeof name, "name %ld", draw(99)), CALL(prctl, PR_SET_NAME, POINTER(name)); break;
    case 5: name[0] = 0, CALL(prctl, PR_GET_NAME, POINTER(name)), note(" %s", name); break;
    case 6: CALL(arch_prctl, 0x1001, MOSTLY(PAGE * draw(9), -1)); break;
    case 7: CALL(arch_prctl, 0x1004, POINTER(&base)), result = base; break;
    case 8: result = CALL(getpriority, MOSTLY(PRIO_PROCESS, 9), who); break;
    case 9: CALL(setpriority, MOSTLY(PRIO_PROCESS, 9), who, 19 + draw(9)); break;
    case 10: result = CALL(sched_getscheduler, who); break;
    case 11: CALL(sched_setscheduler, who, MOSTLY(PICK(SCHED_OTHER, SCHED_BATCH), -1, 77), POINTER(&level)); break;
    case 12: draw(2) ? CALL(sched_getparam, who, POINTER(&level)) : CALL(sched_setparam, who, POINTER(&level)); break;
    default: CALL(set_robust_list, 0, MOSTLY(24, 8));
    }
    note(" %ld", result);
}

static void mask_all(int how) {
    sigset_t all;
    sigfillset(&all);
    pthread_sigmask(how, &all, NULL);
}

static void sequence(void) {
    mask_all(SIG_UNBLOCK);
    arena = mmap(NULL, PAGES * PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    body *kinds[] = {signals, signals, timing, waiting, memory, attributes};

    for (int i = 0; i < count; i++) kinds[draw(6)](), end_line();
    munmap(arena, PAGES * PAGE);
    mask_all(SIG_BLOCK);
}

int main(int argc, char **argv) {
    static char transcript[1 << 20], buffer[BUFSIZ];
    setvbuf(stdout, buffer, _IOFBF, sizeof buffer);
    state = atoi(argv[1]), count = atoi(argv[2]);
    if (argc > 3) CHECK(read(open(argv[3], O_RDONLY), expected = transcript, sizeof transcript) > 0);
    struct sigaction action = {.sa_sigaction = handle, .sa_flags = SA_SIGINFO};
    for (int *number = (int[]){SIGUSR1, SIGUSR2, SIGURG, 40, 0}; *number; number++) sigaction(*number, &action, NULL);
    signal(SIGSEGV, leave_probe);
    CHECK(!setpriority(PRIO_PROCESS, 0, 19) && !prctl(PR_SET_NAME, "calls") && !pipe2(channel, O_NONBLOCK));
    CHECK(!sched_setscheduler(0, SCHED_OTHER, &(struct sched_param){0}));
    timers[0] = timerfd_create(CLOCK_MONOTONIC, TFD_NONBLOCK), timers[1] = dup(timers[0]);
    CHECK(!epoll_ctl(poller = epoll_create1(0), EPOLL_CTL_ADD, channel[0], &(struct epoll_event){EPOLLIN}));
    sequence();
    join(start(sequence));
    sequence();
    CHECK(!expected || !*expected);
}
