// A save that is killed or fails must leave the old contents or the new.
#include "family.h"

static void save(const char *path) {
    int file = open(path, O_CREAT | O_TRUNC | O_WRONLY, 0600);
    if (file >= 0 && write(file, "new", 3) == 3 && fsync(file) == 0) rename(path, "state");
}

int main(int argc, char **argv) {
    put("state", "old");
    status_of(CHILD(save(!is_fixed(argc, argv) ? "state" : "state.next")));
    struct stat file;
    CHECK(stat("state", &file) == 0 && file.st_size == 3);
}
