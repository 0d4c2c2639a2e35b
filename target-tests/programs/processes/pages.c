// Pages are written in a loop, and only a death before the last one leaves them inconsistent.
#include "family.h"

enum { PAGES = 12 };

int main(void) {
    int file = open("pages", O_CREAT | O_RDWR, 0600);
    status_of(CHILD(for (int page = 0; page < PAGES; page++) pwrite(file, "x", 1, page)));
    CHECK(lseek(file, 0, SEEK_END) != PAGES - 1);
}
