/* Races that lie wholly in the C library or the kernel. */
#include "pair.h"

#include <sys/mman.h>
#include <sys/uio.h>

static char text[32];
static const char *volatile words[] = {"alpha", "beta"};
static int pipes[2][2];
static volatile int *views[2];

static void copy(int who) {
    GUARDED(strcpy(text, words[who]); CHECK(!strcmp(text, words[who])));
}

static void format(int who) { GUARDED(snprintf(text, sizeof text, "%d", who); CHECK(*text == '0' + who)); }

static void tokenise(int who) {
    char own[] = "a b";
    GUARDED(strtok(own, " "); CHECK(strtok(NULL, " ") == own + 2));
}

static void date(int who) {
    time_t when = who;
    GUARDED(CHECK(gmtime(&when)->tm_sec == who));
}

/* Each call takes libc's own lock, but the pair does not. */
static void draw(int who) {
    static int first;
    if (who < 0) srand(1), first = rand();
    else GUARDED(srand(1); CHECK(rand() == first));
}

static void environment(int who) {
    GUARDED(setenv("WHO", words[who], 1); CHECK(*getenv("WHO") == *words[who]));
}

static void streams(int who) {
    FILE *both[] = {stdout, stderr};
    GUARDED(flockfile(both[who]); fputs("x", both[!who]); funlockfile(both[who]));
}

static void receive(int who) { GUARDED(CHECK(read(pipes[who][0], text, 1) == 1); CHECK(*text == 'a' + who)); }

static void scatter(int who) {
    char own;
    struct iovec parts[] = {{&own, 1}, {text, 1}};
    GUARDED(CHECK(readv(pipes[who][0], parts, 2) == 2); CHECK(*text == 'a' + who));
}

static void count_in_view(int who) { GUARDED(++*views[who]); }

static int file;
static void write_or_look(int who) {
    if (who) GUARDED(CHECK(pwrite(file, "a", 1, 4096) == 1); CHECK(pwrite(file, "", 1, 4096) == 1));
    else GUARDED(CHECK(*views[0] == 0));
}

static void *result;
static void *give(void *value) { return value; }
static void collect(int who) {
    pthread_t thread;
    GUARDED(pthread_create(&thread, NULL, give, text + who); pthread_join(thread, &result);
            CHECK(result == text + who));
}

static int count;
static pthread_key_t key;
static void destroy(void *value) { GUARDED(count++); }
static void leave_value(int who) { pthread_setspecific(key, &key); }

static void (*each)(int);
static void first(void) { each(0); }
static void second(void) { each(1); }
static void both(void (*work)(int)) { each = work, race(first, second); }

int main(int argc, char **argv) {
    if (CASE("strcpy")) both(copy);
    if (CASE("snprintf")) both(format);
    if (CASE("strtok")) both(tokenise);
    if (CASE("gmtime")) gmtime(&(time_t){0}), both(date);
    if (CASE("rand")) draw(-1), both(draw);
    if (CASE("setenv")) setenv("WHO", "", 1), both(environment);
    if (CASE("pthread_join")) both(collect);
    if (CASE("flockfile")) both(streams);
    if (CASE("read") || CASE("readv")) {
        for (int who = 0; who < 2; who++) {
            CHECK(pipe(pipes[who]) == 0 && write(pipes[who][1], who ? "bb" : "aa", 2) == 2);
        }
        both(CASE("read") ? receive : scatter);
    }
    if (CASE("two_mappings") || CASE("mapped_file")) {
        file = memfd_create("page", 0);
        CHECK(ftruncate(file, 8192) == 0);
        views[0] = mmap(NULL, 8192, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0) + 4096;
        if (CASE("mapped_file")) return both(write_or_look), 0;
        views[1] = mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_SHARED, file, 4096);
        both(count_in_view);
        CHECK(*views[0] == 2);
    }
    if (CASE("key_destructor")) {
        pthread_key_create(&key, destroy);
        both(leave_value);
        CHECK(count == 2);
    }
}
