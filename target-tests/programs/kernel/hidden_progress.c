/* Loops whose only progress is in an x87 register, the top of a vector, or a shared mapping. */
#include "../subject.h"
#include <sys/mman.h>

static void count(void) {
    long rounds = 40000;
    asm volatile("fldz; 1: fld1; faddp; fildq %0; fcomip; ja 1b; fstp %%st" ::"m"(rounds) : "cc");
    if (__builtin_cpu_supports("avx2")) {
        asm volatile("vpbroadcastq %0, %%ymm0; vperm2i128 $8, %%ymm0, %%ymm0, %%ymm0;"
                     "vpcmpeqq %%ymm1, %%ymm1, %%ymm1; vperm2i128 $8, %%ymm1, %%ymm1, %%ymm1;"
                     "1: vpaddq %%ymm1, %%ymm0, %%ymm0; vptest %%ymm0, %%ymm0; jnz 1b; vzeroupper"
                     ::"m"(rounds) : "cc", "xmm0", "xmm1");
    }
    long *shared = mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    *shared = rounds;
    asm volatile("1: lock decq %0; jz 2f; test %%rsp, %%rsp; jmp 1b; 2:" : "+m"(*shared)::"cc");
}

int main(void) { join(start(count)); }
