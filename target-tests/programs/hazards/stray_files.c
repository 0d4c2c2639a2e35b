/* Files that one execution makes outside TMPDIR are gone in the next. */
#include "../subject.h"

#include <sys/stat.h>

static void publish(void) {
    CHECK(mkdir("results", 0700) == 0);
    CHECK(close(open("results/draft", O_CREAT | O_EXCL | O_WRONLY, 0600)) == 0);
    CHECK(access("results/final", F_OK) != 0 && rename("results/draft", "results/final") == 0);
}

static void look(void) { access("results/final", F_OK); }

int main(void) { race(publish, look); }
