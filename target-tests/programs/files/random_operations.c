/* Makes a seeded series of calls on a few names, and describes every result.

   random_operations SEED COUNT WHO           prints the descriptions
   random_operations SEED COUNT WHO EXPECTED  fails at the first that differs from that file's

   WHO makes the calls: `main` before any thread starts, a `thread`, or a `child` process. */
#include "../subject.h"

#include <dirent.h>
#include <stdarg.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <sys/xattr.h>

enum { SLOTS = 6 };
#define COUNT(list) (sizeof list / sizeof *list)
#define ONE_OF(...) ({ int list[] = {__VA_ARGS__}; list[below(COUNT(list))]; })

static uint64_t state;
static int operations, slots[SLOTS], top;
static FILE *expected;
static char root[4096];

static unsigned below(unsigned limit) {
    state = state * 6364136223846793005u + 1442695040888963407u;
    return (state >> 33) % limit;
}

static void say(const char *format, ...) {
    char line[8192], wanted[8192] = "";
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(line, sizeof line - 1, format, arguments);
    strcat(line, "\n");
    if (!expected) {
        fputs(line, stdout);
    } else if (!fgets(wanted, sizeof wanted, expected) || strcmp(line, wanted)) {
        fprintf(stderr, "natively: %sbut here: %s", wanted, line);
        _exit(1);
    }
}

static long outcome(long result) { return result < 0 ? -errno : result; }

/* No path leads above the folder that it starts from, so nothing outside the tree is touched. */
static char *some_path(char *path) {
    static const char *names[] = {"a", "b", "c", "d", "d", "e", "e", "link", "big"};
    path[0] = 0;
    for (int left = ONE_OF(1, 1, 1, 1, 2, 2, 3); left > 0; left--) {
        strcat(path, left > 1 && below(3) ? (below(2) ? "d" : "e") : names[below(COUNT(names))]);
        strcat(path, left > 1 ? "/" : below(25) ? "" : below(2) ? "/" : "/.");
    }
    return path;
}

static unsigned digest(const unsigned char *bytes, long len) {
    unsigned sum = 0;
    for (long index = 0; index < len; index++) sum = sum * 31 + bytes[index] + 1;
    return sum;
}

static void describe(const char *what, int result, struct stat *status) {
    if (result < 0) return say("%s: %d", what, -errno);
    int same = 0;
    for (int slot = 0; slot < SLOTS; slot++) {
        struct stat other;
        if (!fstat(slots[slot], &other) && other.st_ino == status->st_ino && other.st_dev == status->st_dev)
            same |= 1 << slot;
    }
    int is_folder = S_ISDIR(status->st_mode);
    say("%s: mode %o, %ld links, %ld bytes, time %ld, open as %x", what, status->st_mode,
        is_folder ? !!status->st_nlink : status->st_nlink, is_folder ? 0 : status->st_size,
        status->st_mtime < 100000 ? status->st_mtime : -1, same);
}

static void list(int start, const char *path) {
    struct dirent **entries;
    char text[4096] = "";
    int count = outcome(scandirat(start, path, &entries, NULL, alphasort));
    for (int index = 0; index < count; index++)
        sprintf(text + strlen(text), " %s:%d", entries[index]->d_name, entries[index]->d_type);
    say("list %s: %d%s", path, count, text);
}

static void operate(void) {
    char one[64], other[64], text[4096] = "";
    unsigned char bytes[300];
    struct stat status;
    some_path(one), some_path(other);
    int slot = below(SLOTS), file = slots[slot], start = below(6) ? AT_FDCWD : slots[below(SLOTS)];
    int len = 1 + below(sizeof bytes - 1), offset = below(4) ? below(500) : below(1 << 20);
    int mode = ONE_OF(0755, 0700, 0777, 0750, 0755, 0644, 0555, 0300, 0);
    /* A zero byte keeps a file that is only appended to from being a log. */
    for (int index = 0; index < len; index++) bytes[index] = index ? below(256) : 0;
    int flags;
    switch (below(34)) {
    case 0 ... 6:
        flags = ONE_OF(O_RDONLY, O_RDWR, O_RDWR, O_WRONLY) | O_NONBLOCK;
        flags |= ONE_OF(0, 0, O_CREAT, O_CREAT, O_CREAT | O_EXCL, O_DIRECTORY, O_NOFOLLOW, O_PATH);
        flags |= ONE_OF(0, 0, 0, 0, O_TRUNC, O_APPEND);
        if (!below(20)) flags = O_TMPFILE | O_RDWR;
        int opened = outcome(openat(start, one, flags, 0666));
        say("open %s %o as %d: %d", one, flags, slot, opened < 0 ? opened : 0);
        if (opened >= 0 && !fstat(opened, &status) && S_ISFIFO(status.st_mode)) close(opened);
        else if (opened >= 0) close(file), slots[slot] = opened;
        return;
    case 7: return say("write %d: %ld", slot, outcome(write(file, bytes, len)));
    case 8: return say("pwrite %d: %ld", slot, outcome(pwrite(file, bytes, len, offset)));
    case 9: len = outcome(read(file, bytes, len)); return say("read %d: %d %x", slot, len, digest(bytes, len));
    case 10:
        len = outcome(pread(file, bytes, len, offset));
        return say("pread %d: %d %x", slot, len, digest(bytes, len));
    case 11: return say("ftruncate %d: %ld", slot, outcome(ftruncate(file, offset)));
    case 12: return say("truncate %s: %ld", one, outcome(truncate(one, offset)));
    case 13 ... 14: return say("mkdir %s: %ld", one, outcome(mkdirat(start, one, mode | 0500)));
    case 15 ... 16:
        flags = ONE_OF(0, AT_REMOVEDIR);
        return say("unlink %s %d: %ld", one, flags, outcome(unlinkat(start, one, flags)));
    case 17 ... 20:
        flags = ONE_OF(0, 0, RENAME_NOREPLACE, RENAME_EXCHANGE);
        return say("rename %s %s %d: %ld", one, other, flags, outcome(renameat2(start, one, AT_FDCWD, other, flags)));
    case 21:
        flags = ONE_OF(0, AT_SYMLINK_FOLLOW);
        return say("link %s %s: %ld", one, other, outcome(linkat(start, one, AT_FDCWD, other, flags)));
    case 22: return say("symlink %s %s: %ld", one, other, outcome(symlinkat(one, start, other)));
    case 23: return say("readlink %s: %ld %s", one, outcome(readlinkat(start, one, text, 60)), text);
    case 24: return describe(one, fstatat(start, one, &status, ONE_OF(0, AT_SYMLINK_NOFOLLOW)), &status);
    case 25: return describe("fstat", fstat(file, &status), &status);
    case 26: return list(start, below(3) ? one : ".");
    case 27:
        if (below(2)) return say("fchmod %d %o: %ld", slot, mode, outcome(fchmod(file, mode)));
        return say("chmod %s %o: %ld", one, mode, outcome(fchmodat(start, one, mode, 0)));
    case 28: {
        struct timespec times[2] = {{len, 0}, {offset % 100000, 0}};
        if (below(2)) return say("futimens %d: %ld", slot, outcome(futimens(file, times)));
        return say("utimensat %s: %ld", one, outcome(utimensat(start, one, times, 0)));
    }
    case 29:
        flags = outcome(below(2) ? fchdir(top) : chdir(one));
        return say("chdir %s: %d %s", one, flags, getcwd(text, sizeof text) ? text + strlen(root) : "gone");
    case 30:
        if (fstat(file, &status) || !S_ISREG(status.st_mode) || status.st_size < len) return;
        unsigned char *mapped = mmap(NULL, len, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
        if (mapped == MAP_FAILED) return say("mmap %d: %d", slot, errno);
        say("mmap %d: %x", slot, digest(mapped, len));
        memcpy(mapped, bytes, len);
        munmap(mapped, len);
        /* When a mapping's writes date a file is not specified. */
        futimens(file, NULL);
        return;
    case 31:
        flags = ONE_OF(LOCK_SH, LOCK_EX, LOCK_UN) | LOCK_NB;
        return say("flock %d %d: %ld", slot, flags, outcome(flock(file, flags)));
    case 32:
        if (below(2)) return say("setxattr %s: %ld", one, outcome(setxattr(one, "user.key", bytes, len, 0)));
        return say("getxattr %s: %ld", one, outcome(getxattr(one, "user.key", text, sizeof text)));
    default:
        switch (below(5)) {
        case 0: return say("mkfifo %s: %ld", one, outcome(mkfifoat(start, one, 0600)));
        case 1: return say("access %s: %ld", one, outcome(faccessat(start, one, below(8), 0)));
        case 2: close(file), slots[slot] = dup(slots[(slot + 1) % SLOTS]); return;
        case 3: sprintf(text, "/proc/self/fd/%d", file); return describe("/proc", stat(text, &status), &status);
        }
        struct sockaddr_un address = {AF_UNIX};
        strcpy(address.sun_path, one);
        int socket_ = socket(AF_UNIX, SOCK_DGRAM, 0);
        say("bind %s: %ld", one, outcome(bind(socket_, (void *)&address, sizeof address)));
        say("sendto: %ld", outcome(sendto(socket_, "", 1, 0, (void *)&address, sizeof address)));
        socklen_t size = sizeof address;
        memset(&address, 0, size);
        getsockname(socket_, (void *)&address, &size);
        say("name: %s %d", address.sun_path, size);
        close(socket_);
    }
}

static void operate_all(void) {
    memset(slots, -1, sizeof slots);
    CHECK(getcwd(root, sizeof root) && (top = open(".", O_RDONLY)) >= 0);
    while (operations--) operate();
    fflush(stdout);
}

int main(int count, char **arguments) {
    state = atoi(arguments[1]), operations = atoi(arguments[2]);
    if (count > 4) CHECK(expected = fopen(arguments[4], "r"));
    const char *who = arguments[3];
    if (!strcmp(who, "main")) operate_all();
    pid_t child = strcmp(who, "child") ? -1 : fork();
    if (child == 0) operate_all(), _exit(0);
    if (child > 0) CHECK(exit_status(child) == 0);
    race(strcmp(who, "thread") ? nothing : operate_all, nothing);
}
