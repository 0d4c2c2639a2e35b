/* Two threads add to a plain counter on one line. */
#include "../subject.h"

#ifndef LIBRARY
#include "library.c"
#else
extern int count;
void add_one(int fixed);
#endif

static int fixed;

static void add(void) { add_one(fixed); }

int main(int argc, char **argv) {
    fixed = is_fixed(argc, argv);
    race(add, add);
    CHECK(count == 2);
}
