/* Assembly keeps the flags live across calls and returns, as compiled C and Rust never do. */
#include "../subject.h"

int carry_returned(void), carry_passed(void), aligned_strictly(void);
__asm__(".text\n"
        "set_carry: stc; ret\n"
        "carry_returned: xor %eax, %eax; call set_carry; setc %al; ret\n"
        "read_carry: setc %al; ret\n"
        "carry_passed: xor %eax, %eax; stc; call read_carry; ret\n"
        /* A thread that has set the alignment-check flag calls sched_yield. */
        "aligned_strictly: pushfq; orl $0x40000, (%rsp); popfq; mov $24, %eax; syscall\n"
        "pushfq; mov (%rsp), %rax; andl $~0x40000, (%rsp); popfq; shr $18, %eax; and $1, %eax; ret\n");

static void check(void) {
    CHECK(carry_returned());
    CHECK(carry_passed());
    CHECK(aligned_strictly());
}

int main(void) { race(check, check); }
