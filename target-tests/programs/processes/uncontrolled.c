// A setuid program, and one that makes a call that is not followed, run natively.
#include "family.h"

#include <sys/ptrace.h>

int main(int argc, char **argv) {
    if (argc > 1) return 5;
    char command[4200];
    snprintf(command, sizeof command, "cp '%s' privileged && chmod u+s privileged", argv[0]);
    CHECK(system(command) == 0);
    CHECK(status_of(CHILD(execl("privileged", "privileged", "x", NULL))) == 5 << 8);
    CHECK(status_of(CHILD(ptrace(PTRACE_PEEKDATA, getpid(), 0, 0); _exit(6))) == 6 << 8);
}
