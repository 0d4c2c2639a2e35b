/* Calls every string routine while another thread writes, with no change, to a byte at the edge of
   what one may touch. `outside` writes the first byte beyond each; a number, the last of one. */
#include "../subject.h"

#include <wchar.h>

typedef struct {
    char bytes[64];
} Text;

/* The call, on `s` or `w`, and the last byte there that it touches. */
#define ROUTINES(X) \
    X(strlen(s), 10) X(strnlen(s, 4), 3) X(strchr(s, 'c'), 2) X(strchrnul(s, 'z'), 10) \
    X(strrchr(s, 'a'), 10) X(memchr(s, 'd', 40), 3) X(rawmemchr(s, 'e'), 4) X(memrchr(s, 'b', 6), 5) \
    X(strcmp(s, "abx"), 2) X(strncmp("abcdef", s, 4), 3) X(strcasecmp(s, "ABCX"), 3) \
    X(memcmp(s, "abcdef", 6), 5) X(strspn(s, "cba"), 3) X(strcspn(s, "fe"), 4) X(strpbrk(s, "z"), 10) \
    X(strstr(s, "cde"), 4) X(strcpy(s, "abc"), 3) X(stpcpy(own, s), 10) X(strncpy(s, "a", 20), 19) \
    X(strcat(s, "kl"), 12) X(strncat(s, "klm", 1), 11) X(mempcpy(s, "abcde", 5), 4) \
    X(memmove(s + 1, s, 30), 30) X(memset(s, 0, 17), 16) X(wcslen(w), 15) X(wcschr(w, L'b'), 7) \
    X(wcscmp(w, L"ax"), 7) X(wcscpy(w, L"a"), 7) X(wmemset(w, 0, 3), 11) X(wmemchr(w, L'c', 9), 11)

#define EDGE(call, last) last,
static const int edges[] = {ROUTINES(EDGE)};
#define COUNT (sizeof edges / sizeof *edges)
#define IS_WIDE(call, last) #call[0] == 'w',
static Text texts[COUNT] __attribute__((aligned(64)));
static int chosen = -1;
static volatile long sink;

static void call_all(void) {
    char own[64], *s;
    wchar_t *w;
    Text *next = texts;
#define CALL(call, last) s = next++->bytes, w = (wchar_t *)s, sink = (long)call;
    ROUTINES(CALL)
}

static void touch_edges(void) {
    for (int i = 0; i < COUNT; i++) {
        char *edge = texts[i].bytes + edges[i] + (chosen < 0);
        if (chosen < 0 || chosen == i) memcpy(edge, &(char){*edge}, 1);
    }
}

int main(int argc, char **argv) {
    if (argc < 2) return printf("%zu", COUNT), 0;
    const int is_wide[] = {ROUTINES(IS_WIDE)};
    for (int i = 0; i < COUNT; i++) {
        is_wide[i] ? (void)wcscpy((wchar_t *)texts[i].bytes, L"abc") : (void)strcpy(texts[i].bytes, "abcdefghij");
    }
    if (strcmp(argv[1], "outside")) chosen = atoi(argv[1]);
    race(call_all, touch_edges);
}
