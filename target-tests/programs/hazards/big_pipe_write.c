/* A blocking write larger than the pipe completes in one call. */
#include "../subject.h"

enum { SIZE = 300000 };
static int ends[2];
static char sent[SIZE], received[SIZE];

static void writer(void) {
    CHECK(write(ends[1], sent, SIZE) == SIZE);
    close(ends[1]);
}

static void reader(void) {
    ssize_t total = 0, count;
    while ((count = read(ends[0], received + total, SIZE - total)) > 0) total += count;
    CHECK(total == SIZE);
}

int main(void) {
    for (int i = 0; i < SIZE; i++) sent[i] = i % 251;
    CHECK(pipe(ends) == 0);
    race(writer, reader);
    CHECK(!memcmp(sent, received, SIZE));
}
