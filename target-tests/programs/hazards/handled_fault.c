/* A program's own handlers get its faults and its traps. */
#include "../subject.h"

#include <setjmp.h>

static sigjmp_buf recovery;
static volatile int trapped;

static void recover(int signal) { siglongjmp(recovery, signal); }

static void note(int signal) { trapped = signal; }

static void faulter(void) {
    if (sigsetjmp(recovery, 1) == 0) CHECK(*(volatile int *)8 && 0);
    __asm__ volatile("int3");
    CHECK(trapped == SIGTRAP);
}

int main(void) {
    signal(SIGSEGV, recover);
    signal(SIGTRAP, note);
    race(faulter, nothing);
}
