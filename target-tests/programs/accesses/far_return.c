/* Holds an instruction that the translator does not follow, and runs it if it has an argument. */
#include "../subject.h"

int main(int argc, char **argv) {
    race(nothing, nothing);
    if (argc > 1) asm volatile("mov %%cs, %%eax; push %%rax; lea 1f(%%rip), %%rax; push %%rax; lretq; 1:" ::: "rax");
}
