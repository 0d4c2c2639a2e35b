/* Standard input is empty in every execution. */
#include "../subject.h"

static void reader(void) { CHECK(getchar() == EOF); }

int main(void) { race(reader, reader); }
