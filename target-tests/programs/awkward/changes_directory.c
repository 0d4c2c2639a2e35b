/* Each execution starts in the folder that the first did. */
#include "../subject.h"

static void mover(void) {
    char folder[4096];
    CHECK(getcwd(folder, sizeof folder) && strcmp(folder, "/") && chdir("/") == 0);
}

int main(void) { race(mover, nothing); }
