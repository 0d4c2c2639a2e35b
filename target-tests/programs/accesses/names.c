/* The program's own functions, with the names of the C library's. */
#include "pair.h"

static int count;

static void start_thread(void) { GUARDED(count++); }

char *getenv(const char *name) {
    if (!strcmp(name, "COUNT")) GUARDED(count++);
    return NULL;
}

static void look_up(void) { getenv("COUNT"); }

int main(int argc, char **argv) {
    if (CASE("start_thread")) race(start_thread, start_thread);
    if (CASE("getenv")) race(look_up, look_up);
    CHECK(count == 2);
}
