/* The counter's race, in a library that a thread opens. */
#include "../subject.h"

#include <dlfcn.h>

static int fixed;
static char *path;

static void *symbol(const char *name) {
    void *library = dlopen(path, RTLD_NOW);
    CHECK(library);
    return dlsym(library, name);
}

static void add(void) { ((void (*)(int))symbol("add_one"))(fixed); }

int main(int argc, char **argv) {
    fixed = is_fixed(argc, argv);
    path = argv[2];
    race(add, add);
    CHECK(*(int *)symbol("count") == 2);
}
