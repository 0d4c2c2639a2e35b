/* Code in a writable page is run, rewritten and run again, as a just-in-time compiler's is. */
#include "../subject.h"
#include <sys/mman.h>

static void compile(void) {
    unsigned char *code = mmap(NULL, 4096, PROT_READ | PROT_WRITE | PROT_EXEC,
                               MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    for (unsigned char value = 1; value < 4; value++) {
        memcpy(code, (unsigned char[]){0xb8, value, 0, 0, 0, 0xc3}, 6); /* mov eax, value; ret */
        CHECK(((int (*)(void))code)() == value);
    }
    long kept = 7;
    __asm__ volatile("incb 1(%1)" : "+a"(kept) : "D"(code) : "memory");
    CHECK(kept == 7 && ((int (*)(void))code)() == 4);
    memcpy(code, (unsigned char[]){0xfe, 0x07, 0xc3}, 3); /* inc byte [rdi]; ret */
    ((void (*)(unsigned char *))code)(code + 64);
    CHECK(code[64] == 1);
}

int main(void) { race(compile, compile); }
