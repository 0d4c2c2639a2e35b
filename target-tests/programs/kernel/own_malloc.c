/* The program brings an allocator of its own. */
#include "../subject.h"

static _Alignas(16) char arena[1 << 16];
static atomic_size_t used;

void *malloc(size_t size) { return arena + atomic_fetch_add(&used, (size + 15) & -16); }
void *calloc(size_t count, size_t size) { return malloc(count * size); }
void free(void *block) {}

int main(void) { join(start(nothing)); }
