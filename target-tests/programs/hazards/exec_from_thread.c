/* An exec ends the other threads, and the new program's status is the verdict. */
#include "../subject.h"

static char *command;

static void replacer(void) { CHECK(execlp("sh", "sh", "-c", command, NULL) == 0); }

static void idler(void) { pause(); }

int main(int argc, char **argv) {
    command = is_fixed(argc, argv) ? "exit 0" : "exit 3";
    race(idler, replacer);
}
