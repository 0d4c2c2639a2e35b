/* What a handler learns of a page fault, and the floating-point modes that it starts with. */
#include "../subject.h"
#include <sys/mman.h>
#include <ucontext.h>
#include <xmmintrin.h>

enum { ROUNDING = 0x6000, WRITE = 2, PAGE_FAULT = 14 };
static char *const page = (char *)(1L << 40);
static volatile int code, wrote;

static void mend(int number, siginfo_t *info, void *context) {
    greg_t *saved = ((ucontext_t *)context)->uc_mcontext.gregs;
    CHECK(!(_mm_getcsr() & ROUNDING) && saved[REG_TRAPNO] == PAGE_FAULT && saved[REG_CR2] == (long)page);
    code = info->si_code, wrote = saved[REG_ERR] & WRITE;
    int how = code == SEGV_MAPERR ? MAP_FIXED_NOREPLACE : MAP_FIXED;
    CHECK(mmap(page, 1, PROT_READ | (wrote ? PROT_WRITE : 0), how | MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) == page);
}

static void fault(void) {
    _mm_setcsr(_mm_getcsr() | ROUNDING);
    CHECK(*(volatile char *)page == 0 && code == SEGV_MAPERR && !wrote);
    *(volatile char *)page = 1;
    CHECK(code == SEGV_ACCERR && wrote && _mm_getcsr() & ROUNDING);
}

int main(void) {
    sigaction(SIGSEGV, &(struct sigaction){.sa_sigaction = mend, .sa_flags = SA_SIGINFO}, NULL);
    join(start(fault));
}
