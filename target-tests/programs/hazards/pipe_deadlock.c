/* Nobody can ever write to the pipe that both threads read. */
#include "../subject.h"

static int ends[2];

static void reader(void) { CHECK(read(ends[0], &(char){0}, 1) == 1); }

int main(void) {
    CHECK(pipe(ends) == 0);
    race(reader, reader);
}
