/* Makes a seeded series of changes under inotify, and compares the events with those in the file
   that the second argument names. If there is no such file, it writes one. */
#include "../subject.h"

#include <sys/inotify.h>
#include <sys/stat.h>

#define CHANGES \
    (IN_CREATE | IN_DELETE | IN_MOVE | IN_MODIFY | IN_CLOSE_WRITE | IN_ATTRIB | IN_DELETE_SELF | IN_MOVE_SELF)

static const char *const NAMES[] = {"a", "b", "c", "watched/a", "watched/b", "unwatched/a", "unwatched/b"};
static char story[1 << 16], wanted[1 << 16], *end = story;
static int events;
static atomic_int count;

static void add(void) { count++; }

static void note_events(void) {
    _Alignas(struct inotify_event) char bytes[4096];
    long len = read(events, bytes, sizeof bytes);
    for (char *at = bytes; at < bytes + len;) {
        struct inotify_event *event = (void *)at;
        end += sprintf(end, "  %d %x %s\n", event->wd, event->mask, event->len ? event->name : "");
        at += sizeof *event + event->len;
    }
}

static int put(const char *path, int flags) {
    int file = open(path, O_RDWR | O_CREAT | flags, 0644);
    return file < 0 || write(file, "x", 1) != 1 || close(file) ? -1 : 0;
}

static int change(int kind, const char *one, const char *other) {
    switch (kind) {
    case 0: return put(one, O_TRUNC);
    case 1: return put(one, O_APPEND);
    case 2: return remove(one);
    case 3: return rename(one, other);
    case 4: return renameat2(AT_FDCWD, one, AT_FDCWD, other, RENAME_EXCHANGE);
    case 5: return mkdir(one, 0755);
    case 6: return chmod(one, 0700);
    case 7: return truncate(one, 2);
    default: return utimensat(AT_FDCWD, one, NULL, 0);
    }
}

static void wait_for_event(void) { CHECK(poll(&(struct pollfd){events, POLLIN}, 1, -1) == 1); }

static void make_event(void) { CHECK(put("watched/late", 0) == 0); }

#define STEP(call) (end += sprintf(end, "%s: %d\n", #call, (int)(call)), note_events())

int main(int argc, char **argv) {
    int early = open("early", O_WRONLY | O_CREAT, 0644);
    events = inotify_init1(IN_NONBLOCK);
    CHECK(inotify_add_watch(events, ".", CHANGES) == 1 && inotify_add_watch(events, "watched", CHANGES) == 2);
    CHECK(inotify_add_watch(events, "settings", CHANGES) == 3);
    race(add, add);
    srand(atoi(argv[1]));
    for (int step = 0; step < 60; step++) {
        int kind = rand() % 9;
        const char *one = NAMES[rand() % 7], *other = NAMES[rand() % 7];
        end += sprintf(end, "%d %s %s, ", kind, one, other);
        STEP(change(kind, one, other));
    }
    STEP(write(early, "x", 1));
    STEP(close(early));
    STEP(put("settings", O_APPEND));
    STEP(chmod("settings", 0600));
    STEP(rename("settings", "watched/settings"));
    STEP(unlink("watched/settings"));
    race(wait_for_event, make_event);
    note_events();
    STEP(rename("watched", "moved"));
    STEP(mkdir("new", 0755));
    STEP(inotify_add_watch(events, "new", IN_ALL_EVENTS));
    STEP(put("new/file", 0));
    STEP(symlink("file", "new/link"));
    STEP(unlink("new/link"));
    STEP(unlink("new/file"));
    STEP(rmdir("new"));
    FILE *file = fopen(argv[2], "r");
    if (!file) {
        return fputs(story, fopen(argv[2], "w")) < 0;
    }
    CHECK(fread(wanted, 1, sizeof wanted, file) > 0);
    for (int at = 0; at <= end - story; at++) {
        if (story[at] != wanted[at]) {
            at = at < 60 ? 0 : at - 60;
            return fprintf(stderr, "got:\n%.150s\nwanted:\n%.150s\n", story + at, wanted + at), 1;
        }
    }
}
